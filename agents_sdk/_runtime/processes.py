"""Processes, from /proc. Where there is none, every list is empty."""

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

_STAT_BYTES_MAX = 4096
_SIGINFO_BYTES = 128
# Functions of a `PyDLL` keep the GIL, which an abort should not have to wait for again.
_libc = ctypes.PyDLL(None) if sys.platform == "linux" else None


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    state: str
    started: str
    """Tells the process from a later one with the same pid."""


def read_proc(path: str, size: int = 65_536) -> str:
    """The text of a file under /proc, or nothing once its subject has gone."""
    with suppress(OSError), open(f"/proc/{path}", "rb") as file:
        return file.read(size).decode(errors="replace")
    return ""


def list_proc(path: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(f"/proc/{path}")
    return []


def process(pid: int) -> Process | None:
    # Not by `open`, which makes seven system calls. Beside a busy thread each costs a wait for the
    # GIL, and the keeper reads every process there is.
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            text = os.read(descriptor, _STAT_BYTES_MAX)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    fields = text.rpartition(b")")[2].decode().split()
    return Process(pid, int(fields[1]), fields[0], fields[19]) if fields else None


def is_alive(seen: Process) -> bool:
    now = process(seen.pid)
    return now is not None and now.started == seen.started and now.state != "Z"


def children_of_thread() -> list[int]:
    """Those that the calling thread started, oldest first."""
    return [int(each) for each in read_proc("thread-self/children").split()]


def everyone() -> list[Process]:
    found = (process(int(name)) for name in list_proc("") if name.isdigit())
    return [each for each in found if each is not None]


def below(pids: Iterable[int], among: Iterable[Process]) -> list[Process]:
    """The descendants of these processes. Parents come before their children."""
    children = defaultdict(list)
    for each in among:
        children[each.parent].append(each)
    family = [child for pid in pids for child in children.pop(pid, ())]
    for member in family:
        family.extend(children.pop(member.pid, ()))
    return family


def _has_children() -> bool:
    if _libc is None:
        return False
    only_look = os.WEXITED | os.WNOHANG | os.WNOWAIT
    found = ctypes.create_string_buffer(_SIGINFO_BYTES)
    return bool(_libc.waitid(os.P_ALL, 0, found, only_look) == 0)


def descendants(pid: int) -> list[Process]:
    """Of this process or of one of its descendants."""
    return below([pid], everyone()) if _has_children() else []


def command_of(pid: int) -> list[str]:
    return read_proc(f"{pid}/cmdline").rstrip("\0").split("\0")


def launcher_of(handle: object) -> object:
    """What has a child's `poll` and `returncode`. A `multiprocessing.Process` keeps it inside."""
    return getattr(handle, "_popen", handle)
