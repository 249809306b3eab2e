"""Ends a child process or a connection, so that whoever is blocked on it returns."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from agents_sdk._errands import rest
from agents_sdk._inspect import processes

_TERM_SECONDS_MAX = 1.0
_POLL_SECONDS = 0.005


def _borrowed(descriptor: int) -> socket.socket:
    copy = os.dup(descriptor)
    # Or, under `setdefaulttimeout`, the constructor would make the original non-blocking too.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    try:
        return socket.socket(type=kind, fileno=copy)
    except OSError:
        os.close(copy)
        raise


def _listens(connection: socket.socket) -> bool:
    return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def shut_down(descriptor: int) -> None:
    """Unlike `close`, this wakes a blocked reader, and frees no descriptor for reuse under it."""
    with suppress(OSError), _borrowed(descriptor) as connection:
        if not _listens(connection):
            connection.shutdown(socket.SHUT_RDWR)


def knock(descriptor: int) -> None:
    """Wakes an `accept` with an empty connection. Shutting a listener down would cost everyone."""
    with suppress(OSError), _borrowed(descriptor) as listener:
        if _listens(listener):
            with socket.socket(listener.family) as caller:
                caller.setblocking(False)
                caller.connect(listener.getsockname())


def cut_pipe(descriptor: int) -> None:
    """Gives a pipe's reader its end of file, though someone still holds the other end."""
    with suppress(OSError), ExitStack() as opened:
        writer = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK)
        opened.callback(os.close, writer)
        # The pipe must keep a reader until the write, or that would raise SIGPIPE.
        opened.callback(os.close, os.dup(descriptor))
        nothing = os.open(os.devnull, os.O_RDONLY)
        opened.callback(os.close, nothing)
        os.dup2(nothing, descriptor, inheritable=False)
        # The call under way is still on the pipe.
        os.write(writer, b"\n")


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

    send(signal.SIGTERM)
    send(signal.SIGCONT)
    wait(min(_TERM_SECONDS_MAX, limit / 2))
    send(signal.SIGKILL)
    wait(limit / 4)
