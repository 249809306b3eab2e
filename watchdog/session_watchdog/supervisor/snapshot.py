"""Builds a snapshot in the SDK's format from what can be seen from outside."""

import linecache
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from agents_sdk.lowlevel import (
    Place,
    encoded_within_limit,
    fold_frames,
    origin,
    place_fields,
    read_proc,
    shown,
    shown_name,
)
from agents_sdk.wire import SNAPSHOT_VERSION, Json
from session_watchdog.supervisor.stacks import Stacks, read_stacks, runs_python
from session_watchdog.supervisor.tree import Tree

_FRAMES_MAX = 200
_THREADS_MAX = 1_000
_PROCESSES_MAX = 100
_SOURCE_BYTES_MAX = 4 << 20
# The process may run another Python than ours, and another copy of the SDK.
_NOT_USERS = re.compile(r"/lib(?:64)?/python3\.\d+t?/|/agents_sdk/")
_DELEGATING = {"join", "_wait_for_tstate_lock", "_try_wait", "_communicate", "result"}
_STATES = {"running": "R", "disk-sleep": "D", "stopped": "T", "tracing-stop": "t", "zombie": "Z"}

_Words = Callable[[list[str]], Sequence[str]]


class View:
    """The processes and stacks of the whole tree, or of one process and its descendants."""

    def __init__(
        self, tree: Tree, process: psutil.Process | None, output: list[str], words: _Words
    ) -> None:
        """`words` picks what may be shown of a command line."""
        self._output = output
        processes = tree.members() if process is None else [process]
        with suppress(psutil.Error):
            processes += process.children(recursive=True) if process else []
        self._processes = [_process(each, words) for each in processes[:_PROCESSES_MAX]]
        self._cuts = {"children": len(processes) - len(self._processes)}
        self.stacks = read_stacks(tree, [p for p in processes if p is process or runs_python(p)])
        threads = _likeliest_first(self.stacks, process.pid if process else None)
        self._threads = threads[:_THREADS_MAX]
        self._cuts["threads"] = len(threads) - len(self._threads)
        self.stuck_at = _place(threads[0]) if threads else None
        linecache.clearcache()

    def snapshot(self, heading: Json) -> str:
        problems = " ".join(self.stacks.problems)
        snapshot = {
            "schemaVersion": SNAPSHOT_VERSION,
            "ageMs": None,
            "openSteps": [],
            "recentSteps": [],
            **heading,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "takenBy": "supervisor",
            "python": None,
            **place_fields(self.stuck_at),
            "lastOutput": self._output,
            "tasks": [],
            "threads": [{**each, "stuck": not n} for n, each in enumerate(self._threads)],
            "deadTasks": [],
            "children": [each for each in self._processes if each],
            "notes": {"stacks": problems} if problems else {},
            "cuts": {part: count for part, count in self._cuts.items() if count},
        }
        return encoded_within_limit(snapshot)


def _likeliest_first(stacks: Stacks, pid: int | None) -> list[Json]:
    has_several = len({each["pid"] for each in stacks.threads}) > 1
    ranked = []
    for thread in stacks.threads:
        frames = fold_frames(list(reversed(thread["frames"])), _FRAMES_MAX)
        frames = [each if "cut" in each else _frame(each) for each in frames]
        name = thread["thread_name"] or f"thread {thread['os_thread_id']}"
        name = f"{name} of process {thread['pid']}" if has_several else name
        innermost = {each["name"].rpartition(".")[2] for each in thread["frames"][:3]}
        likelihood = (
            thread["pid"] == pid,
            thread["owns_gil"],
            any(each.get("user") for each in frames),
            innermost.isdisjoint(_DELEGATING),
            thread["os_thread_id"] == thread["pid"],
        )
        ranked.append((likelihood, {"name": shown_name(name), "step": None, "frames": frames}))
    return [thread for _, thread in sorted(ranked, key=lambda each: each[0], reverse=True)]


def _frame(frame: Json) -> Json:
    file, line = frame["filename"], frame["line"]
    is_users = origin(file) == "user" and not _NOT_USERS.search(file)
    source = ""
    with suppress(OSError, ValueError):
        if is_users and os.path.isfile(file) and os.path.getsize(file) <= _SOURCE_BYTES_MAX:
            source = linecache.getline(file, line).strip()
    return {
        "line": line,
        "file": shown_name(file),
        "function": shown_name(frame["name"]),
        "user": is_users,
        "code": shown_name(source) or None,
    }


def _place(thread: Json) -> str | None:
    frames = [each for each in thread["frames"] if "cut" not in each]
    if not frames:
        return None
    frame = next((each for each in reversed(frames) if each["user"]), frames[-1])
    function = frame["function"].rpartition(".")[2]
    return Place.of(frame["file"], frame["line"], function)


def _process(process: psutil.Process, words: _Words) -> Json | None:
    waits_in = read_proc(f"{process.pid}/wchan")
    with suppress(psutil.Error):
        return {
            "pid": process.pid,
            "parentPid": process.ppid(),
            "state": _STATES.get(process.status(), "S"),
            "waitsIn": waits_in if waits_in not in ("", "0") else None,
            "command": shown(" ".join(words(process.cmdline())), 512),
        }
    return None
