"""This process's descendants, from /proc. Where there is none, the list is empty."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass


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
    fields = read_proc(f"{pid}/stat").rpartition(")")[2].split()
    return Process(pid, int(fields[1]), fields[0], fields[19]) if fields else None


def thread_age(native_id: int | None) -> float | None:
    """In seconds, and at most a hundredth of one too high."""
    fields = read_proc(f"self/task/{native_id}/stat").rpartition(")")[2].split()
    if not fields:
        return None
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True


def descendants(pid: int) -> list[Process]:
    """Of this process or of one of its descendants. Parents come before their children."""
    if not _has_children():
        return []
    children = defaultdict(list)
    for name in list_proc(""):
        if name.isdigit() and (found := process(int(name))):
            children[found.parent].append(found)
    family = children.pop(pid, [])
    for member in family:
        family.extend(children.pop(member.pid, ()))
    return family


def command_of(pid: int) -> list[str]:
    return read_proc(f"{pid}/cmdline").rstrip("\0").split("\0")
