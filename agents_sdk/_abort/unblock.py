"""Frees a thread from a blocking call by ending the one socket or child that it is blocked on."""

import os
import platform
import select
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import cast

from agents_sdk._abort.ending import cut_pipe, end_process, is_alive, knock, leads_group, shut_down
from agents_sdk._abort.release import release_of
from agents_sdk._errands import Errands
from agents_sdk._inspect import processes
from agents_sdk._inspect.census import Worker, thread_object
from agents_sdk._inspect.frames import locals_of, module_of

_DESCRIPTORS_MAX = 8
_POLL_ENTRY = struct.Struct("ihh")
_GENERIC_CALLS = {
    "read": (63, 65, 202, 207, 212, 242),
    "write": (64, 66, 203, 206, 211),
    "poll": (73,),
    "select": (72,),
    "epoll": (22, 441),
    "wait4": (260,),
    "waitid": (95,),
}
_X86_CALLS = {
    "read": (0, 19, 43, 45, 47, 288),
    "write": (1, 20, 42, 44, 46),
    "poll": (7, 271),
    "select": (23, 270),
    "epoll": (232, 281, 441),
    "wait4": (61,),
    "waitid": (247,),
}
_TABLE = {"x86_64": _X86_CALLS, "aarch64": _GENERIC_CALLS, "riscv64": _GENERIC_CALLS}
_CALLS = {n: kind for kind, ns in _TABLE.get(platform.machine(), {}).items() for n in ns}


def unblock(thread: Worker, errands: Errands, limit: float) -> bool:
    """Returns whether there was something to end."""
    call = _system_call(thread)
    if call is None:
        return _unblock_by_frames(thread, errands, limit)
    descriptors = [each for each in _descriptors(call) if each > 2]
    # A thread that watches many descriptors is some kind of event loop, and serves others too.
    if len(descriptors) > _DESCRIPTORS_MAX:
        return False
    with ExitStack() as copies:
        links = {each: _link(f"self/fd/{each}") for each in descriptors}
        pipes = {link for link in links.values() if link.startswith("pipe:")}
        terminals = {name for each in descriptors if (name := _terminal_behind(each))}
        # Copies first: were the call to return, its descriptors could soon be someone else's.
        sockets = list(
            _copied([n for n, link in links.items() if link.startswith("socket:")], copies)
        )
        awaited = _pid_awaited(call)
        is_childs = pipes or terminals or awaited
        children = _children_behind(pipes, terminals, awaited) if is_childs else []
        # With epoll the wake-up would be lost along with the pipe.
        can_cut = pipes and not children and not sockets and call[0] != "epoll"
        orphaned = _orphaned(links, pipes) if can_cut else []
        if _system_call(thread) != call or not thread.has_not_moved():
            return False
        for descriptor in sockets:
            shut_down(descriptor)
            knock(descriptor)
        for descriptor in orphaned:
            if _link(f"self/fd/{descriptor}") == links[descriptor]:
                cut_pipe(descriptor)
    for child in children:
        end = partial(
            end_process, child.pid, leads_group(child.pid), partial(is_alive, child), limit
        )
        errands.call(end, None, limit)
    return bool(sockets or children or orphaned)


def _copied(descriptors: list[int], copies: ExitStack) -> Iterator[int]:
    for descriptor in descriptors:
        with suppress(OSError):
            copy = os.dup(descriptor)
            copies.callback(os.close, copy)
            yield copy


def fails_when_ended(thread: Worker) -> bool:
    """A read just returns once its other end has gone, but a write raises."""
    call = _system_call(thread)
    if call is not None and call[0] == "poll":
        # A socket with a timeout waits here before it writes.
        entry = _memory(call[1][0], _POLL_ENTRY.size) if call[1][1] == 1 else b""
        return bool(entry and _POLL_ENTRY.unpack(entry)[1] & select.POLLOUT)
    return call is not None and call[0] == "write"


def _system_call(thread: Worker) -> tuple[str, list[int]] | None:
    found = thread_object(cast(int, thread.strand))
    fields = processes.read_proc(f"self/task/{found and found.native_id}/syscall").split()
    if not fields or not _CALLS:
        return None
    if not fields[0].isdigit():
        return "none", []
    return _CALLS.get(int(fields[0]), "none"), [int(each, 16) for each in fields[1:4]]


def _descriptors(call: tuple[str, list[int]]) -> Iterator[int]:
    kind, arguments = call
    if kind in ("read", "write"):
        yield arguments[0]
    elif kind == "poll":
        entries = _memory(arguments[0], min(arguments[1], 1024) * _POLL_ENTRY.size)
        yield from (entry[0] for entry in _POLL_ENTRY.iter_unpack(entries))
    elif kind == "select":
        count = min(arguments[0], 1024)
        for address in arguments[1:]:
            bits = int.from_bytes(_memory(address, (count + 7) // 8), "little")
            yield from (each for each in range(count) if bits >> each & 1)
    elif kind == "epoll":
        lines = processes.read_proc(f"self/fdinfo/{arguments[0]}").splitlines()
        yield from (int(line.split()[1]) for line in lines if line.startswith("tfd:"))


def _pid_awaited(call: tuple[str, list[int]]) -> int | None:
    kind, arguments = call
    if kind == "waitid" and arguments[0] == os.P_PID:
        return arguments[1]
    return arguments[0] if kind == "wait4" else None


def _memory(address: int, size: int) -> bytes:
    # Through /proc a stale address is an error, where through ctypes it would be a crash.
    with suppress(OSError, OverflowError), open("/proc/self/mem", "rb", buffering=0) as memory:
        content = os.pread(memory.fileno(), size, address)
        return content if len(content) == size else b""
    return b""


def _link(path: str) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{path}")
    return ""


def _access(pid: int | str, descriptor: str) -> int | None:
    for line in processes.read_proc(f"{pid}/fdinfo/{descriptor}").splitlines():
        if line.startswith("flags:"):
            return int(line.split()[1], 8) & os.O_ACCMODE
    return None


def _ends(pid: int | str, pipes: set[str]) -> set[tuple[str, int | None]]:
    links = ((each, _link(f"{pid}/fd/{each}")) for each in processes.list_proc(f"{pid}/fd"))
    return {(link, _access(pid, each)) for each, link in links if link in pipes}


def _terminal_behind(descriptor: int) -> str | None:
    """The other side of a pseudo-terminal, such as pexpect gives to its child."""
    for line in processes.read_proc(f"self/fdinfo/{descriptor}").splitlines():
        if line.startswith("tty-index:"):
            return f"/dev/pts/{line.split()[1]}"
    return None


def _orphaned(links: dict[int, str], pipes: set[str]) -> list[int]:
    """The pipes that we only read. With no child behind them, a child has left a process there."""
    ours = _ends("self", pipes)
    shared = {link for link, access in ours if access != os.O_RDONLY} | {_link("self/fd/0")}
    return [each for each, link in links.items() if link in pipes - shared]


def _children_behind(
    pipes: set[str], terminals: set[str], awaited: int | None
) -> list[processes.Process]:
    """The awaited child, those on these terminals, and those with an end of these pipes we lack.

    A forked sibling that merely inherited our own end is not what the thread is blocked on.
    """
    ours = _ends("self", pipes)
    return [
        child
        for child in processes.descendants(os.getpid())
        if child.pid == awaited
        or (pipes and _ends(child.pid, pipes) - ours)
        or (terminals and any(_link(f"{child.pid}/fd/{n}") in terminals for n in range(3)))
    ]


def _unblock_by_frames(thread: Worker, errands: Errands, limit: float) -> bool:
    """Without /proc, the standard library's own frames still say what they wait for."""
    for frame in reversed(thread.frames[-3:]):
        if module_of(frame) in ("socket", "ssl", "subprocess"):
            owner = locals_of(frame).get("self") if thread.has_not_moved() else None
            if isinstance(owner, socket.socket | socket.SocketIO):
                with suppress(ValueError):
                    shut_down(owner.fileno())
                return True
            if isinstance(owner, subprocess.Popen):
                errands.call(partial(release_of(owner).act, limit), None, limit)
                return True
    return False
