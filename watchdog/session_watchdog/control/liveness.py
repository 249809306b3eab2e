"""Asks the agent processes of this container or host how they are. It needs no Redis."""

import socket
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from agents_sdk.wire import derived_id
from agents_sdk.wire.judging import records
from agents_sdk.wire.vitals import Address, Vitals

_REPLY_BYTES_MAX = 65_536


class Finding(NamedTuple):
    pid: int
    service: str | None
    """Unknown if the process gave no answer."""
    problems: list[str]


def addresses(services: Collection[str], pids: Collection[int]) -> list[Address]:
    """Those of this user's processes, or for root everyone's. An empty filter matches all."""
    own, digests = Address.of_this_process("", ""), set(map(derived_id, services))
    lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    listed = {Address.parse(line.rpartition(" ")[2]) for line in lines}
    return sorted(
        each
        for each in listed
        if each is not None
        and each.container == own.container
        and own.uid in ("0", each.uid)
        and (not digests or each.service_digest in digests)
        and (not pids or int(each.pid) in pids)
    )


def ask_all(asked: list[Address], timeout: float, max_leaked_threads: int) -> list[Finding]:
    """A process that ends meanwhile is left out."""
    give_up_at, frozen = time.monotonic() + timeout, f"It has not answered in {timeout:g} s."
    findings = []
    with ExitStack() as stack:
        connections = {each: stack.enter_context(socket.socket(socket.AF_UNIX)) for each in asked}
        # All are asked before any is waited for, so that they share the one timeout.
        errors = {each: _connect(connections[each], each) for each in asked}
        for each, connection in connections.items():
            try:
                if error := errors[each]:
                    raise error
                connection.settimeout(max(give_up_at - time.monotonic(), 0))
                if reply := connection.recv(_REPLY_BYTES_MAX):
                    vitals = _parse(reply)
                    problems = vitals.problems(max_leaked_threads)
                    findings.append(Finding(int(each.pid), vitals.service, problems))
            except (TimeoutError, BlockingIOError):  # The latter if earlier probes still wait.
                findings.append(Finding(int(each.pid), None, [f"The process is frozen. {frozen}"]))
            except ConnectionError:
                continue
    return findings


def _connect(connection: socket.socket, address: Address) -> OSError | None:
    connection.setblocking(False)
    try:
        connection.connect(address.name)
    except OSError as error:
        return error
    return None


def _parse(reply: bytes) -> Vitals:
    """A later release may add fields."""
    document = records.decode(reply)
    return Vitals(**{each.name: document[each.name] for each in fields(Vitals)})
