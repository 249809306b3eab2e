"""What a descriptor leads to, and which processes are at its other end, from /proc."""

import os
import socket
from collections.abc import Iterable
from contextlib import suppress

from agents_sdk._runtime.processes import Process, list_proc, read_proc

TOWARDS_A_TRANSPORT = "_transport", "_ssl_protocol"
"""The attributes that lead from an asyncio stream to the transport of its socket."""
TLS_HOST_NAMES = "server_hostname", "_server_hostname"
"""Where a TLS socket, and asyncio's TLS protocol, keep the name of the host."""


def borrowed(descriptor: int) -> socket.socket:
    copy = os.dup(descriptor)
    # Or, under `setdefaulttimeout`, the constructor would make the original non-blocking too.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    try:
        return socket.socket(type=kind, fileno=copy)
    except OSError:
        os.close(copy)
        raise


def link_of(descriptor: int | str, pid: int | str = "self") -> str:
    """Such as `pipe:[7]`, `socket:[8]` or a path. Empty once it is closed."""
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def _fact(pid: int | str, descriptor: int | str, name: str) -> list[str]:
    lines = read_proc(f"{pid}/fdinfo/{descriptor}").splitlines()
    return [line.partition(":")[2].strip() for line in lines if line.startswith(f"{name}:")]


def _ends(pid: int | str, pipes: set[str]) -> set[tuple[str, int]]:
    links = ((each, link_of(each, pid)) for each in list_proc(f"{pid}/fd"))
    return {
        (link, int(flags, 8) & os.O_ACCMODE)
        for each, link in links
        if link in pipes
        for flags in _fact(pid, each, "flags")
    }


def at_other_end(descriptors: Iterable[int], candidates: Iterable[Process]) -> list[Process]:
    """Those on these pseudo-terminals, and those with an end of these pipes that we lack.

    A forked sibling that merely inherited our own end is not among them.
    """
    descriptors = list(descriptors)
    pipes = {link for link in map(link_of, descriptors) if link.startswith("pipe:")}
    terminals = {f"/dev/pts/{n}" for each in descriptors for n in _fact("self", each, "tty-index")}
    if not pipes and not terminals:
        return []
    ours = _ends("self", pipes) if pipes else set()
    return [
        each
        for each in candidates
        if (pipes and _ends(each.pid, pipes) - ours)
        or (terminals and any(link_of(n, each.pid) in terminals for n in range(3)))
    ]


def holds_record_lock(descriptor: int) -> bool:
    """Whether this process has a `lockf` lock on the file. Closing any copy would drop it."""
    link = link_of(descriptor)
    same = (each for each in list_proc("self/fd") if link_of(each) == link)
    return any("POSIX" in lock for each in same for lock in _fact("self", each, "lock"))


def peer_of_transport(attributes: dict[str, object]) -> object:
    """The address that one of asyncio's transports has noted, given its attributes."""
    extra = attributes.get("_extra")
    return extra.get("peername") if type(extra) is dict else None
