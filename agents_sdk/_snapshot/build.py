"""Builds the snapshot of one run. It reads code positions, and never a frame's variables."""

import asyncio
import linecache
import os
import platform
import time
import tokenize  # noqa: F401  linecache would import it late, and the keeper imports nothing.
import traceback
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from types import FrameType

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._inspect.census import Census, stuck_at, stuck_worker
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.diagnostics import DEAD_TASKS_MAX
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import Task
from agents_sdk._model.work import Child, Job, Started, Work, work_of
from agents_sdk._runtime import frames, processes
from agents_sdk._runtime.tasks import failure_of
from agents_sdk._snapshot.extras import budget_part, guards_part, output_part
from agents_sdk._snapshot.masking import shown, shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk._snapshot.trimming import encoded_within_limit, fold_frames
from agents_sdk.wire import SNAPSHOT_VERSION, Json

_SECONDS_MAX = 0.25
_FRAMES_MAX = 200
_ITEMS_MAX = 1_000
_CHILDREN_MAX = 100
_PYTHON = platform.python_version()


def take_snapshot(
    run: Run, scope: Scope, census: Census, heading: Json, known: Worker | None
) -> tuple[str, str | None]:
    """The snapshot as JSON text, and its `stuckAt`. `scope` is the part that stalled."""
    body, place = snapshot_body(run, scope, census, known)
    return snapshot_text(heading, body), place


def snapshot_text(heading: Json, body: Json) -> str:
    return encoded_within_limit({"schemaVersion": SNAPSHOT_VERSION, **heading, **body})


def snapshot_body(
    run: Run, scope: Scope, census: Census, known: Worker | None = None
) -> tuple[Json, str | None]:
    """`known` is the task or thread to show as stuck, if the caller knows it."""
    give_up_at = time.thread_time() + _SECONDS_MAX
    now = run.clock()
    family = [run]
    for member in family:
        family.extend(member.children()[: _ITEMS_MAX - len(family)])
    by_run = {member: census.workers_of(member) for member in family}
    workers = list({each.strand: each for found in by_run.values() for each in found}.values())
    suspects = by_run.get(scope.run, workers)
    if known is not None:
        suspects = [known]
        workers = [known, *(each for each in workers if each.strand != known.strand)]
    stuck = stuck_worker(scope.run, scope, suspects)
    workers.sort(key=lambda each: stuck is None or each.strand != stuck.strand)
    place = stuck_at(scope.run, scope, suspects)

    scopes = [each for member in family for each in list(member.scopes)]
    children = census.children.get()
    own = {each.pid for each in work_of(run) if isinstance(each, Child) and not each.is_over()}
    own |= {each.pid for each in processes.below(filter(None, own), children)}
    children = sorted(children, key=lambda each: each.pid not in own)
    cuts = {
        "openSteps": max(len(scopes) - _ITEMS_MAX, 0) + run.diagnostics.steps_untracked,
        "children": max(len(children) - _CHILDREN_MAX, 0),
        "tasks": 0,
        "threads": 0,
    }
    stacks: dict[str, list[Json]] = {"tasks": [], "threads": []}
    for index, worker in enumerate(workers):
        part = "threads" if isinstance(worker.strand, int) else "tasks"
        if index and (index >= _ITEMS_MAX or time.thread_time() > give_up_at):
            cuts[part] += 1
        else:
            stacks[part].append(_worker(worker, run.block.package, stuck=index == 0))

    body = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "python": _PYTHON,
        "ageMs": _ms(now - run.root.began),
        **place_fields(place),
        **steps_part(run, scopes, scope, now),
        **stacks,
        "deadTasks": _dead_tasks(run, census.tasks_of(run)),
        "children": [_child(each, each.pid in own) for each in children[:_CHILDREN_MAX]],
        "notes": dict(run.diagnostics.notes),
        **budget_part(run),
        **output_part(run),
        **guards_part(family, cuts),
        "cuts": {part: count for part, count in cuts.items() if count},
    }
    return body, place


def steps_part(run: Run, scopes: list[Scope], stalled: Scope, now: float) -> Json:
    return {
        "openSteps": [
            _open_step(each, now) | {"stalled": each is stalled} for each in scopes[:_ITEMS_MAX]
        ],
        "recentSteps": [
            {
                "name": shown_name(name or ""),
                "startMs": _ms(began - run.root.began),
                "durationMs": _ms(ended - began),
                "failed": failed,
            }
            for name, began, ended, failed in run.finished_steps()
        ],
    }


def _ms(seconds: float) -> int:
    return max(int(seconds * 1000), 0)


def _limit_ms(seconds: float) -> int | None:
    return None if seconds == float("inf") else _ms(seconds)


def scope_name(scope: Scope) -> str:
    return shown_name(scope.run.options.id if scope.kind == "session" else scope.name or "")


def _open_step(scope: Scope, now: float) -> Json:
    depth, above = 0, scope.parent
    while above.parent is not above:
        depth, above = depth + 1, above.parent
    return {
        "name": scope_name(scope),
        "kind": "step" if scope.kind == "exit" else scope.kind,
        "depth": depth,
        "ageMs": _ms(now - scope.began),
        "inactiveMs": _ms(now - scope.last),
        "idleMs": _limit_ms(scope.idle),
        "timeoutMs": _limit_ms(scope.timeout),
        "on": scope.on,
    }


def _frames(places: Iterable[tuple[FrameType, int | None]], package: str) -> list[Json]:
    found: list[Json] = [{"frame": frame, "line": line} for frame, line in places]
    kept = fold_frames(found, _FRAMES_MAX)
    for entry in kept:
        if frame := entry.pop("frame", None):
            file, users = frame.f_code.co_filename, frames.is_users(frame, package)
            source = linecache.getline(file, entry["line"] or 0).strip() if users else ""
            entry.update(
                file=shown_name(file),
                function=shown_name(frame.f_code.co_qualname),
                user=users,
                code=shown_name(source) or None,
            )
    return kept


def _worker(worker: Worker, package: str, stuck: bool) -> Json:
    step = worker.scope.name
    return {
        "name": shown_name(worker.name),
        "step": step and shown_name(step),
        "stuck": stuck,
        "frames": _frames(((frame, frame.f_lineno) for frame in worker.frames), package),
    }


def dead_task(task: Task, package: str) -> Json | None:
    """What is known of a task that raised, or None if it did not."""
    error = failure_of(task)
    if error is None or isinstance(error, asyncio.CancelledError | Abort | SessionAborted):
        return None
    # `str(error)` would run the user's code, which might hang.
    words = [
        str(each)
        for each in error.args[:8]
        if type(each) in (str, float) or (type(each) is int and abs(each) < 1 << 64)
    ]
    return {
        "name": shown_name(task.get_name()),
        "exception": shown_name(type(error).__qualname__),
        "message": shown(", ".join(words), 1024),
        "frames": _frames(traceback.walk_tb(error.__traceback__), package),
    }


def _dead_tasks(run: Run, own_tasks: Sequence[Task]) -> list[Json]:
    found = [dict(each) for each in list(run.diagnostics.dead_tasks)]
    for task in own_tasks:
        if (
            len(found) < 2 * DEAD_TASKS_MAX
            and task.done()
            and (dead := dead_task(task, run.block.package))
        ):
            found.append(dead)
    return found


def _child(child: processes.Process, is_own: bool) -> Json:
    waits_in = processes.read_proc(f"{child.pid}/wchan")
    return {
        "pid": child.pid,
        "parentPid": child.parent,
        "own": is_own,
        "state": child.state,
        "waitsIn": waits_in if waits_in not in ("", "0") else None,
        "command": _command(child.pid),
    }


def _command(pid: int) -> str:
    words = processes.command_of(pid)
    if os.path.basename(words[0]) == "claude":  # Its arguments hold prompts.
        words[1:] = ["…"]
    return shown(" ".join(words), 512)


def brief(worker: Worker, package: str) -> Json:
    """A task or thread as an event names it: places only, without the code."""
    place = frames.users_place(worker.frames, package)
    return {
        "name": shown_name(worker.name),
        "stuckAt": place and shown_name(place),
        "stack": [shown_name(frames.place(frame)) for frame in worker.frames[-12:]],
    }


def brief_of_work(started: Started, census: Census, package: str) -> Json:
    """A child is named by its program alone, since arguments stay out of events."""
    if not isinstance(started, Work):
        return {"kind": "task", **brief(census.task_worker(started), package)}
    if started.strand is not None and (thread := census.thread(started.strand)):
        return {"kind": started.kind, **brief(thread, package)}
    facts: Json = {"kind": started.kind, "name": started.kind, "stuckAt": None, "stack": []}
    if isinstance(started, Child) and started.pid is not None:
        program = os.path.basename(processes.command_of(started.pid)[0].partition(" ")[0])
        return facts | {"name": shown_name(program or "process"), "pid": started.pid}
    if isinstance(started, Job):
        return facts | {"name": "a process pool's job" if started.token else "a queued job"}
    return facts
