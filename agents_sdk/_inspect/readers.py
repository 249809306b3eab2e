"""Who reads a session's generator while that is parked at a `yield`, and for which connection."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agents_sdk._inspect import tasks
from agents_sdk._inspect.census import Census
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Task
from agents_sdk._runtime import frames, generators
from agents_sdk._runtime.descriptors import borrowed, link_of
from agents_sdk._runtime.tasks import transport_of

_SENDING_FRAMES_MAX = 4
# Linux's `struct tcp_info`, as far as the milliseconds since data was last sent.
_TCP_INFO = struct.Struct("44xI")


class Reader(NamedTuple):
    task: Task | None
    connection: int | None
    """The descriptor of the socket that it is blocked writing to."""

    def seconds_since_sent(self) -> float | None:
        """Buffers hide a slow client's reads from the server's code, but not from the kernel."""
        if self.connection is not None and hasattr(socket, "TCP_INFO"):
            with suppress(OSError, struct.error), borrowed(self.connection) as found:
                facts = found.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                return float(_TCP_INFO.unpack(facts)[0] / 1000)
        return None


def reader_of(run: Run, generator: object, census: Census) -> Reader:
    for task in _candidates(run, census):
        if generators.is_read_by(task.get_coro(), generator):
            return Reader(task, _connection_of(task))
    thread = census.thread(run.block.thread) if run.block.task is None else None
    call = thread and thread.system_call()
    written = call.descriptors() if call and call.writes() else ()
    return Reader(None, next((e for e in written if link_of(e).startswith("socket:")), None))


def _candidates(run: Run, census: Census) -> Iterator[Task]:
    if run.block.task is not None:
        yield run.block.task
    main_tasks = (census.main_task(each) for each in census.threads.get().values())
    loops = [run.block.loop] if run.block.loop else [each.get_loop() for each in main_tasks if each]
    for loop in loops:
        yield from tasks.live_tasks(loop)


def _connection_of(task: Task) -> int | None:
    for frame in reversed(frames.await_chain(task)[-_SENDING_FRAMES_MAX:]):
        if frames.origin(frame.f_code.co_filename) in ("stdlib", "library"):
            transport = transport_of(frames.locals_of(frame).get("self"))
            with suppress(Exception):  # It is no transport, or it has closed.
                if transport.get_write_buffer_size():
                    return int(transport.get_extra_info("socket").fileno())
    return None
