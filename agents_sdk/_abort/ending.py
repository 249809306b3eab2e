"""Ends a child process or a connection, so that whoever is blocked on it returns."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from agents_sdk._inspect import processes

_TERM_SECONDS_MAX = 1.0
_POLL_SECONDS = 0.005


def shut_down(descriptor: int) -> None:
    """Unlike `close`, this wakes a blocked reader, and frees no descriptor for reuse under it."""
    with suppress(OSError):
        copy = os.dup(descriptor)
        try:
            connection = socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise
        with connection:
            if not connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                connection.shutdown(socket.SHUT_RDWR)


def leads_group(pid: int) -> bool:
    with suppress(OSError):
        return os.getpgid(pid) == pid
    return False


def is_alive(seen: processes.Process) -> bool:
    now = processes.process(seen.pid)
    return now is not None and now.started == seen.started and now.state != "Z"


def end_process(pid: int, group: bool, alive: Callable[[], bool], limit: float) -> None:
    """TERM, and then KILL, to the process, its descendants and the group that it leads."""
    family = processes.descendants(pid) if alive() else []

    def send(number: int) -> None:
        targets = [each.pid for each in family if is_alive(each)]
        if alive():
            targets.append(pid)
        if group:
            targets.append(-pid)
        for target in targets:
            with suppress(OSError):
                os.kill(target, number)

    def wait(seconds: float) -> None:
        until = time.monotonic() + seconds
        while (alive() or any(map(is_alive, family))) and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)

    send(signal.SIGTERM)
    send(signal.SIGCONT)
    wait(min(_TERM_SECONDS_MAX, limit / 2))
    send(signal.SIGKILL)
    wait(limit / 4)
