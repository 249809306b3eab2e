"""Ends the remote call that a thread waits for, through the client that made it.

Ending the connection would not do. A database goes on with a query that waits for a lock, SQLite
has no connection to end, and gRPC and HTTP/2 carry other callers' requests on theirs.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextvars import Context
from functools import partial
from types import BuiltinMethodType, FrameType
from typing import Any, Literal, NamedTuple

from agents_sdk._abort.drivers import http2
from agents_sdk._inspect.worker import Worker
from agents_sdk._runtime import bytecode
from agents_sdk._runtime.frames import locals_of, module_of, origin

_CLIENT_FRAMES_MAX = 12


class RemoteCall(NamedTuple):
    cancel: Callable[[], object]
    """It may block. It makes the call fail with the client's own error."""
    ends_with: Literal["return", "error", "shared read"]
    """How the innermost call ends then. An abort that is armed first is raised cleanly after a
    return, skips the first handler of an error, and would lose others' data after a shared read."""


def remote_call(thread: Worker, parked: bool) -> RemoteCall | None:
    """`parked`: it has stood still for so long that a search of the heap is worth its cost."""
    for frame in reversed(thread.frames[-_CLIENT_FRAMES_MAX:]):
        package = module_of(frame).partition(".")[0]
        if (find := _BY_PACKAGE.get(package)) and (found := find(frame)):
            return found
    return _psycopg2(thread) or _sqlite(thread, parked)


def _psycopg(frame: FrameType) -> RemoteCall | None:
    connection = locals_of(frame).get("self") if frame.f_code.co_name == "wait" else None
    if not isinstance(connection, sys.modules["psycopg"].Connection):
        return None
    # This handle still works if the thread closes the connection first.
    return (
        None if connection.closed else RemoteCall(connection.pgconn.get_cancel().cancel, "return")
    )


def _grpc(frame: FrameType) -> RemoteCall | None:
    names, grpc = locals_of(frame), sys.modules["grpc"]
    if frame.f_code.co_name in ("_blocking", "_consume") and "call" in names:
        code = grpc.StatusCode.CANCELLED.value[0]
        return RemoteCall(partial(names["call"].cancel, code, "The session was aborted."), "return")
    call: Any = names.get("self")
    return RemoteCall(call.cancel, "return") if isinstance(call, grpc.RpcContext) else None


def _http2(frame: FrameType) -> RemoteCall | None:
    names = locals_of(frame) if module_of(frame).endswith("._sync.http2") else {}
    if names.get("stream_id") is None or "request" not in names:
        return None
    is_reading = frame.f_code.co_name.startswith(("_receive", "_wait"))
    reset = partial(http2.reset, names["self"], names["request"], names["stream_id"], is_reading)
    return RemoteCall(reset, "shared read")


_BY_PACKAGE = {"psycopg": _psycopg, "grpc": _grpc, "httpcore": _http2, "httpcore2": _http2}


def _named_by_call(thread: Worker) -> Iterator[Any]:
    """A call into C has no frame, so its object is looked for in the line that makes it."""
    top = thread.frames[-1]
    line = bytecode.expression_at(top.f_code, top.f_lasti)
    for value in bytecode.values_in(line, top, locals_of(top)):
        yield value
        # As `invoke` has it, when a pool's job is a method written in C.
        while isinstance(value, partial):
            value = value.args[0] if _runs_context(value) else value.func
        if isinstance(value, BuiltinMethodType):
            yield value.__self__


def _runs_context(call: partial[Any]) -> bool:
    return bool(call.args) and isinstance(getattr(call.func, "__self__", None), Context)


def _instances(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _psycopg2(thread: Worker) -> RemoteCall | None:
    module = sys.modules.get("psycopg2.extensions")
    if module is None or origin(thread.frames[-1].f_code.co_filename) == "stdlib":
        return None
    call = thread.system_call()
    watched = set(call.descriptors()) if call and call.kind == "poll" else set()
    if call is not None and not watched:
        return None
    named = (
        each.connection if issubclass(type(each), module.cursor) else each
        for each in _named_by_call(thread)
    )
    found = [each for each in named if issubclass(type(each), module.connection)]
    for connection in found or (_instances(module.connection) if watched else ()):
        if not connection.closed and (call is None or connection.fileno() in watched):
            return RemoteCall(connection.cancel, "error")
    return None


def _sqlite(thread: Worker, parked: bool) -> RemoteCall | None:
    module = sys.modules.get("_sqlite3")
    call = thread.system_call() if module is not None and parked else None
    # Blocked on a lock, it waits for a connection on which someone else's query runs.
    if module is None or not parked or (call is not None and call.kind == "futex"):
        return None
    named = (
        each.connection if issubclass(type(each), module.Cursor) else each
        for each in _named_by_call(thread)
    )
    found = [each for each in named if issubclass(type(each), module.Connection)]
    top = thread.frames[-1]
    methods = bytecode.attributes_in(bytecode.expression_at(top.f_code, top.f_lasti))
    if not found and any(each.startswith(("execute", "fetch")) for each in methods):
        every = _instances(module.Connection)
        found = [each for each in every if _thread_of(each, module) == thread.strand]
        found = found or (every if len(every) == 1 else [])
    if not found:
        return None
    return RemoteCall(lambda: [each.interrupt() for each in found], "error")


def _thread_of(connection: Any, module: Any) -> int | None:
    """The one thread that may use the connection. Only its refusal of another tells which."""
    try:
        module.Connection.cursor(connection).close()
    except module.ProgrammingError as error:
        return next((int(word) for word in str(error).split() if word.isdecimal()), None)
    return None
