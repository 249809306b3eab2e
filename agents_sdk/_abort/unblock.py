"""Makes the system call that a thread is blocked in return.

A connection is shut down, since the request on it must end too. Anything else is left as it was.
"""

import os
import select
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from agents_sdk._abort.processes_and_sockets import knock, shut_down
from agents_sdk._inspect.worker import Worker
from agents_sdk._runtime.bytecode import handlers_at
from agents_sdk._runtime.descriptors import borrowed, holds_record_lock, link_of
from agents_sdk._runtime.frames import locals_of, module_of
from agents_sdk._runtime.restart import restart
from agents_sdk._runtime.syscalls import SystemCall
from agents_sdk._runtime.tasks import is_loops_frame
from agents_sdk._util.callback_threads import rest

_DESCRIPTORS_MAX = 8
_WAKE_SECONDS = 0.001
_WAKE_SECONDS_MAX = 0.02
# After this many tries a socket that is no connection is shut down after all.
_GENTLE_TRIES = 4


def unblock(thread: Worker, tries: int) -> bool:
    """Returns whether it ended a connection. `tries` is how often it was called for this wait."""
    call, native_id = thread.system_call(), thread.native_id
    if call is None or native_id is None:
        return _unblock_by_frames(thread)
    if call.kind in ("none", "futex", "wait4", "waitid"):
        return False

    def is_still_blocked() -> bool:
        return thread.system_call() == call and thread.has_not_moved()

    # Output that went to a stand-in would be lost, and it need not be this thread's.
    descriptors = [each for each in call.descriptors() if each not in (1, 2) and each >= 0]
    seconds = min(_WAKE_SECONDS * 2**tries, _WAKE_SECONDS_MAX)
    with ExitStack() as opened, suppress(OSError):
        sockets = [each for each in descriptors if link_of(each).startswith("socket:")]
        # A thread that watches many is some kind of event loop, and serves others too.
        if len(descriptors) <= _DESCRIPTORS_MAX:
            # Copies first: were the call to return, its descriptors could soon be someone else's.
            copies = _copied([each for each in sockets if each], opened)
            is_last_resort = tries >= _GENTLE_TRIES
            ended = [each for each in copies if is_last_resort or _is_connection(each, thread)]
            if ended and is_still_blocked():
                for descriptor in ended:
                    shut_down(descriptor)
                    knock(descriptor)
                return True
        if call.kind == "epoll":
            _wake_epoll(call.arguments[0], seconds, opened)
        elif call.kind == "open":
            _meet_at_fifo(call, seconds, opened)
        elif not (call.kind == "lock" and any(map(holds_record_lock, descriptors))):
            stand_in = _ready_socket(opened) if sockets[:1] == descriptors[:1] != [] else None
            if stand_in is None:
                opened.callback(os.close, stand_in := os.open(os.devnull, os.O_RDWR))
            restart(native_id, descriptors[:1], stand_in, seconds, is_still_blocked)
    return False


def _copied(descriptors: list[int], opened: ExitStack) -> Iterator[int]:
    for descriptor in descriptors:
        opened.callback(os.close, copy := os.dup(descriptor))
        yield copy


def _is_connection(descriptor: int, thread: Worker) -> bool:
    """Or a listener. Not a datagram socket, and not the pair behind a `multiprocessing.Pipe`."""
    with borrowed(descriptor) as found:
        if found.family == socket.AF_UNIX and not (found.getsockname() or found.getpeername()):
            return not any(module_of(e).startswith("multiprocessing.") for e in thread.frames[-3:])
        return found.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM


def _ready_socket(opened: ExitStack) -> int:
    """At its end for a reader. A writer may write, or gets an error that nothing will see."""
    ours, theirs = map(opened.enter_context, socket.socketpair())
    theirs.shutdown(socket.SHUT_WR)
    ours.setblocking(False)
    return ours.fileno()


def _wake_epoll(descriptor: int, seconds: float, opened: ExitStack) -> None:
    ready = _ready_socket(opened)
    poller = opened.enter_context(select.epoll.fromfd(os.dup(descriptor)))
    poller.register(ready, select.EPOLLIN | select.EPOLLONESHOT)
    rest(seconds)


def _meet_at_fifo(call: SystemCall, seconds: float, opened: ExitStack) -> None:
    path = call.path()
    if stat.S_ISFIFO(os.stat(path).st_mode):
        opened.callback(os.close, os.open(path, os.O_RDWR | os.O_NONBLOCK))
        rest(seconds)


def fails_when_ended(thread: Worker) -> bool:
    """A read of a connection just returns once that has ended, but a write raises."""
    call = thread.system_call()
    if call is None or not call.writes():
        return False
    with suppress(OSError):
        return any(_is_connection(each, thread) for each in call.descriptors())
    return False


class _TrueByACall:
    def __bool__(self) -> bool:
        return True


def land_inside_tls_read(thread: Worker) -> None:
    """`ssl` turns an ended connection's error into an empty read, and calls nothing on the way.

    Python checks for a pending abort only at a call, so the caller's next line would run.
    """
    if getattr(owner := _tls_socket(thread), "suppress_ragged_eofs", False) is True:
        owner.suppress_ragged_eofs = _TrueByACall()


def let_unhandled_tls_read_fail(thread: Worker) -> bool:
    """With no handler in its task, an abort that is pending would land in the loop's own code."""
    if not hasattr(owner := _tls_socket(thread), "suppress_ragged_eofs"):
        return False
    for frame in reversed(thread.frames[:-1]):
        if is_loops_frame(frame.f_code.co_name):
            break
        if any(handlers_at(frame.f_code, frame.f_lasti)):
            return False
    owner.suppress_ragged_eofs = False
    return True


def _tls_socket(thread: Worker) -> Any:
    top = thread.frames[-1]
    return locals_of(top).get("self") if module_of(top) == "ssl" else None


def _unblock_by_frames(thread: Worker) -> bool:
    """Without /proc, the standard library's own frames still say which socket they wait for."""
    for frame in reversed(thread.frames[-3:]):
        if module_of(frame) in ("socket", "ssl"):
            owner = locals_of(frame).get("self") if thread.has_not_moved() else None
            if isinstance(owner, socket.socket | socket.SocketIO):
                with suppress(ValueError):
                    shut_down(owner.fileno())
                return True
    return False
