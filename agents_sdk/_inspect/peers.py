"""The model and the remote host that stalled work waits for.

A client's frames hold its connection, and that holds the host's name. Only the attributes named
here are read, and none of the client's code is run.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

from agents_sdk._inspect.worker import Worker
from agents_sdk._model.run import Scope
from agents_sdk._runtime.descriptors import (
    TLS_HOST_NAMES,
    TOWARDS_A_TRANSPORT,
    borrowed,
    link_of,
    peer_of_transport,
)
from agents_sdk._runtime.frames import is_users, locals_of, module_of, origin
from agents_sdk._util.static import attributes_of, class_attribute

_WORKERS_MAX = 8
_FRAMES_MAX = 16
_OBJECTS_MAX = 64
# Of the standard library, only these hold a connection. The rest is most of every stack.
_STANDARD_CLIENTS = "asyncio.streams", "http.client", "smtplib", "ssl"
_LOCALS = "self", "request", "req", "conn"
_TOWARDS_THE_HOST = (
    "url", "_key", "_pool", "_connection", "connection", "_protocol", "transport",
    *TOWARDS_A_TRANSPORT,
)  # fmt: skip
_HOST_NAMES = "host", "_dns_host", *TLS_HOST_NAMES
_HOST = re.compile(r"[\w.-]{1,253}|[0-9a-f:.]{2,45}", re.ASCII)
_USUAL_PORTS = None, 80, 443

_Address = tuple[str, int | None]


def model_of(scope: Scope) -> str | None:
    """That of the model call which `scope` is, or is a pause in."""
    return scope.model or (scope.parent.model if scope.kind == "wait" else None)


def peer_of(scope: Scope, stuck: Worker | None, workers: Sequence[Worker]) -> str | None:
    """As `host`, or `host:port` unless it is the web's port. A name is preferred to an address."""
    with suppress(Exception):  # A client's objects change under us, and the alert must go out.
        for worker in _suspects(scope, stuck, workers):
            if found := _in_frames(worker, scope.run.block.package) or _in_system_call(worker):
                return _shown(*found)
        # A stream that only pings may be caught between two reads, with no connection in sight.
        if scope.provider and (url := urlsplit(scope.provider)) and (host := _host(url.hostname)):
            return _shown(host, url.port)
    return None


def _shown(host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port in _USUAL_PORTS else f"{host}:{port}"


def _suspects(scope: Scope, stuck: Worker | None, workers: Sequence[Worker]) -> list[Worker]:
    """Whoever is stuck, those that it waits for, and any other that makes the same call."""
    if len(workers) == 1:
        return list(workers)
    found = [stuck] if stuck else []
    for waiter in found:
        behind = (w for w in workers if w.strand in waiter.awaits and w not in found)
        found += [*behind][: _WORKERS_MAX - len(found)]
    if scope.is_call:
        callers = (each for each in workers if each.scope is scope or scope.frame in each.frames)
        found += (each for each in callers if each not in found)
    return found[:_WORKERS_MAX]


def _in_frames(worker: Worker, package: str) -> _Address | None:
    name, address = None, None
    for facts in _held_by_clients(worker.frames, package):
        address = address or _address(peer_of_transport(facts))
        for each in _HOST_NAMES:
            if each in facts and (host := _host(facts[each])):
                if "port" in facts:
                    return host, _port(facts["port"])
                name = name or host
    if name is None:
        return address
    # TLS knows the name, and not the port.
    address = address or _in_system_call(worker)
    return name, address[1] if address else None


def _held_by_clients(frames: list[FrameType], package: str) -> Iterator[dict[str, Any]]:
    """The attributes of each object on the way to a host, from the innermost frame outwards."""
    seen: set[int] = set()
    for frame in frames[:-_FRAMES_MAX:-1]:
        if is_users(frame, package):
            return
        if origin(frame.f_code.co_filename) == "library" or module_of(frame) in _STANDARD_CLIENTS:
            names = locals_of(frame)
            things = [names[each] for each in _LOCALS if each in names]
            for thing in things:
                if id(thing) not in seen and len(seen) < _OBJECTS_MAX:
                    seen.add(id(thing))
                    yield (facts := _attributes(thing))
                    things += [facts[each] for each in _TOWARDS_THE_HOST if each in facts]


def _attributes(thing: Any) -> dict[str, Any]:
    if not issubclass(type(thing), tuple):
        return attributes_of(thing)
    fields = class_attribute(type(thing), "_fields") or ()
    return dict(zip(fields, tuple.__iter__(thing), strict=False))


def _in_system_call(worker: Worker) -> _Address | None:
    """For a client written in C, or a bare socket."""
    call = worker.system_call() if worker.thread and worker.inner_task is None else None
    if call is not None and call.kind in ("read", "write", "poll"):
        sockets = [each for each in call.descriptors() if link_of(each).startswith("socket:")]
        if len(sockets) == 1:
            with suppress(OSError), borrowed(sockets[0]) as connection:
                return _address(connection.getpeername())
    return None


def _address(given: object) -> _Address | None:
    if type(given) is tuple and len(given) > 1 and (host := _host(given[0])):
        return host, _port(given[1])
    return None


def _host(given: object) -> str | None:
    """Nothing but a host passes, since a URL may hold a password or a prompt."""
    text = given.decode(errors="replace") if type(given) is bytes else given
    host = text.lower().strip("[]").rstrip(".") if type(text) is str else ""
    return host if _HOST.fullmatch(host) else None


def _port(given: object) -> int | None:
    return given if type(given) is int else None
