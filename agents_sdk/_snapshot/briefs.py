"""A task, thread or child as an event names it."""

import os

from agents_sdk._inspect.census import Census
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.work import Child, Job, Started, Work
from agents_sdk._runtime import frames, processes
from agents_sdk._snapshot.masking import shown_name
from agents_sdk.wire import Json


def brief(worker: Worker, package: str) -> Json:
    """Places only, without the code."""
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
