"""Ends a child process or a connection, so that whoever is blocked on it returns."""

import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from agents_sdk._runtime import processes
from agents_sdk._runtime.descriptors import borrowed
from agents_sdk._runtime.processes import Process, is_alive
from agents_sdk._util.callback_threads import rest

_TERM_SECONDS_MAX = 1.0
_POLL_SECONDS = 0.005


def _listens(connection: socket.socket) -> bool:
    return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def shut_down(descriptor: int) -> None:
    """Unlike `close`, this wakes a blocked reader, and frees no descriptor for reuse under it."""
    with suppress(OSError), borrowed(descriptor) as connection:
        if not _listens(connection):
            connection.shutdown(socket.SHUT_RDWR)


def knock(descriptor: int) -> None:
    """Wakes an `accept` with an empty connection. Shutting a listener down would cost everyone."""
    with suppress(OSError), borrowed(descriptor) as listener:
        if _listens(listener):
            with socket.socket(listener.family) as caller:
                caller.setblocking(False)
                caller.connect(listener.getsockname())


def leads_group(pid: int) -> bool:
    with suppress(OSError):
        return os.getpgid(pid) == pid
    return False


def end_process(
    pid: int, group: bool, alive: Callable[[], bool], limit: float, known: Sequence[Process] = ()
) -> None:
    """TERM, and then KILL, to the process, its descendants and the group that it leads.

    `known` are descendants that were seen earlier, and may have lost their parent since.
    """
    family = list(known)

    def look_again() -> None:
        parents = [pid] if alive() else []
        parents += (each.pid for each in family if is_alive(each))
        seen = {each.pid for each in family}
        below = processes.below(parents, processes.everyone()) if parents else []
        family.extend(each for each in below if each.pid not in seen)

    def send(number: int) -> None:
        # Parents first: one that saw its child end would go on to its next command.
        targets = [pid] if alive() else []
        targets += (each.pid for each in family if is_alive(each))
        if group:
            targets.append(-pid)
        for target in targets:
            with suppress(OSError):
                os.kill(target, number)

    def wait(seconds: float) -> None:
        until = time.monotonic() + seconds
        while (alive() or any(map(is_alive, family))) and time.monotonic() < until:
            rest(_POLL_SECONDS)

    look_again()
    send(signal.SIGTERM)
    send(signal.SIGCONT)
    wait(min(_TERM_SECONDS_MAX, limit / 2))
    look_again()
    send(signal.SIGKILL)
    wait(limit / 4)
