"""The system call that a thread of this process is blocked in, from /proc."""

import os
import platform
import select
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agents_sdk._runtime.processes import read_proc

_POLL_ENTRY = struct.Struct("ihh")
_PATH_MAX = 4096
_GENERIC_CALLS = {
    "read": (63, 65, 202, 207, 212, 242),
    "write": (64, 66, 203, 206, 211),
    "lock": (25, 32),
    "open": (56,),
    "poll": (73,),
    "select": (72,),
    "epoll": (22, 441),
    "futex": (98,),
    "wait4": (260,),
    "waitid": (95,),
}
_X86_CALLS = {
    "read": (0, 19, 43, 45, 47, 288),
    "write": (1, 20, 42, 44, 46),
    "lock": (72, 73),
    "open": (257,),
    "poll": (7, 271),
    "select": (23, 270),
    "epoll": (232, 281, 441),
    "futex": (202,),
    "wait4": (61,),
    "waitid": (247,),
}
_TABLE = {"x86_64": _X86_CALLS, "aarch64": _GENERIC_CALLS, "riscv64": _GENERIC_CALLS}
_CALLS = {n: kind for kind, ns in _TABLE.get(platform.machine(), {}).items() for n in ns}


class SystemCall(NamedTuple):
    kind: str
    """A key of the tables above, "other", or "none" while the thread runs."""
    arguments: list[int]

    def descriptors(self) -> Iterator[int]:
        kind, arguments = self
        if kind in ("read", "write", "lock"):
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
            lines = read_proc(f"self/fdinfo/{arguments[0]}").splitlines()
            yield from (int(line.split()[1]) for line in lines if line.startswith("tfd:"))

    def awaited_pid(self) -> int | None:
        kind, arguments = self
        if kind == "waitid" and arguments[0] == os.P_PID:
            return arguments[1]
        return arguments[0] if kind == "wait4" else None

    def path(self) -> bytes:
        """What it is opening."""
        text = _memory(self.arguments[1], _PATH_MAX, whole=False) if self.kind == "open" else b""
        return text.partition(b"\0")[0]

    def writes(self) -> bool:
        if self.kind == "poll":
            # A socket with a timeout waits here before it writes.
            entry = _memory(self.arguments[0], _POLL_ENTRY.size) if self.arguments[1] == 1 else b""
            return bool(entry and _POLL_ENTRY.unpack(entry)[1] & select.POLLOUT)
        return self.kind == "write"


def system_call(native_id: int | None) -> SystemCall | None:
    """None where /proc cannot tell."""
    fields = read_proc(f"self/task/{native_id}/syscall").split()
    if not fields or not _CALLS:
        return None
    if not fields[0].isdigit():
        return SystemCall("none", [])
    return SystemCall(_CALLS.get(int(fields[0]), "other"), [int(each, 16) for each in fields[1:4]])


def _memory(address: int, size: int, whole: bool = True) -> bytes:
    # Through /proc a stale address is an error, where through ctypes it would be a crash.
    with suppress(OSError, OverflowError), open("/proc/self/mem", "rb", buffering=0) as memory:
        content = os.pread(memory.fileno(), size, address)
        return content if len(content) == size or not whole else b""
    return b""
