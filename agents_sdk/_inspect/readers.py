"""Who reads a session's output while the session waits to hand it over, and on which connection."""

import inspect
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

from agents_sdk._inspect import tasks
from agents_sdk._inspect.census import Census
from agents_sdk._model.client import Client
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Strand, Task
from agents_sdk._runtime import frames, generators
from agents_sdk._runtime.descriptors import borrowed, link_of
from agents_sdk._runtime.tasks import transport_of

_SENDING_FRAMES_MAX = 4
# Linux's `struct tcp_info`, as far as the milliseconds since data was last sent and received.
_TCP_INFO = struct.Struct("44xI4xI")


class Reader(NamedTuple):
    task: Task | None
    connection: int | None
    """The descriptor of the socket that it is blocked writing to."""

    def seconds_since_sent(self) -> float | None:
        return _quiet_seconds(self.connection)


def _quiet_seconds(connection: int | None, is_inbound: bool = False) -> float | None:
    """Buffers hide a slow client's pace from the server's code, but not from the kernel."""
    if connection is not None and hasattr(socket, "TCP_INFO"):
        with suppress(OSError, struct.error), borrowed(connection) as found:
            facts = found.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            return float(_TCP_INFO.unpack(facts)[is_inbound] / 1000)
    return None


def reader_of(run: Run, generator: object, census: Census) -> Reader:
    for task in _candidates(run, census):
        if generators.is_read_by(task.get_coro(), generator):
            return Reader(task, _connection_of(task))
    is_thread = run.block.task is None
    return Reader(None, _written_by(run.block.thread, census) if is_thread else None)


def generators_in_use(run: Run, census: Census) -> list[tuple[Task, object]]:
    """The generators that the run's tasks loop over inside its block."""
    found: list[tuple[Task, object]] = []
    for task in census.tasks_of(run):
        chain, entry = frames.await_chain(task), run.root.frame
        for frame in chain[chain.index(entry) :] if entry in chain else chain:
            for generator in generators.looped_over(frame):
                found += ((task, each) for each in (generator, *_adapted_by(generator.ag_frame)))
    return found


def _adapted_by(frame: FrameType | None) -> list[object]:
    """Starlette reads a `def` generator through an async one, which does not close it."""
    if frame is None or frame.f_code.co_name != "iterate_in_threadpool":
        return []
    return [each for each in list(frames.locals_of(frame).values()) if inspect.isgenerator(each)]


def blocked_connection(client: Client, census: Census) -> int | None:
    """The descriptor on which the server is writing the response, if that can be found."""
    senders = [] if client.is_multiplexed else list(client.senders)
    if senders and client.socket is not None:
        return _descriptor_of(client)
    found = (_written_by(each, census) for each in senders)
    return next((each for each in found if each is not None), None)


def seconds_since_moved(client: Client, census: Census) -> float | None:
    """For a client that the session is waiting for. None if the kernel cannot be asked."""
    if client.is_uploading and not client.senders:
        return _quiet_seconds(_descriptor_of(client), is_inbound=True)
    return _quiet_seconds(blocked_connection(client, census))


def _descriptor_of(client: Client) -> int | None:
    descriptor = -1 if client.socket is None else client.socket.fileno()
    return descriptor if descriptor >= 0 else None


def _written_by(strand: Strand, census: Census) -> int | None:
    if not isinstance(strand, int):
        return _connection_of(strand)
    thread = census.thread(strand)
    call = thread and thread.system_call()
    written = call.descriptors() if call and call.writes() else ()
    return next((each for each in written if link_of(each).startswith("socket:")), None)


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
