"""Celery. The session is around the task's own function, so `autoretry_for` sees an abort."""

import functools
import sys
from typing import Any

from celery import _state, signals
from celery.app import trace

from agents_sdk._hosts.jobs.sessions import Host, JobFacts
from agents_sdk._model.owner import calling_scope
from agents_sdk._runtime.patches import Function

# Celery's own tasks, which call another once for each item. `chunks` uses them too.
_BATCHES = "celery.map", "celery.starmap"


def _hook() -> None:
    # A worker imports the function by name, and a prefork child takes it from `trace`.
    for module in (trace, sys.modules.get("celery.worker.consumer.consumer")):
        if module is not None:
            HOST.patches.method(module, "build_tracer", _watching)  # type: ignore[arg-type]
    signals.worker_process_shutdown.connect(_leave, weak=False)
    # A worker may have built its tracers already, as it has by `worker_process_init`.
    for app in list(_state._get_active_apps()):
        for name, task in list(app.tasks.items()) if app.finalized else ():
            if task.__trace__ is not None and _watch(task):
                hostname = trace._localized[2] if trace._localized else None
                task.__trace__ = trace.build_tracer(name, task, app.loader, hostname, app=app)


def _leave(**_: object) -> None:
    HOST.close_watchdog()


def _watching(build_tracer: Function) -> Function:
    @functools.wraps(build_tracer)
    def hooked(name: str, task: Any, *args: Any, **kwargs: Any) -> Any:
        _watch(task)
        return build_tracer(name, task, *args, **kwargs)

    return hooked


def _watch(task: Any) -> bool:
    """Returns whether it was not yet watched."""
    # With `autoretry_for`, `run` is Celery's wrapper, which calls this other attribute.
    attribute = "_orig_run" if hasattr(task, "_orig_run") else "run"
    run = getattr(task, attribute)
    if getattr(run, "_agents_sdk_task", None) is task:
        return False

    @functools.wraps(run)
    def watched(*args: Any, **kwargs: Any) -> Any:
        request = task.request
        if request.called_directly:
            labels = calling_scope().run.options.labels or {}
            if labels.get("job") not in _BATCHES:
                return run(*args, **kwargs)
            # Each item has the task's own limits, and its end is the batch's progress.
            return HOST.call(JobFacts(None, task.name, labels.get("queue")), run, args, kwargs)
        delivery = request.delivery_info or {}
        queue = delivery.get("routing_key") or delivery.get("exchange")
        return HOST.call(JobFacts(request.id, task.name, queue), run, args, kwargs)

    # Another library's wrapper copies this mark, and so is not wrapped in turn.
    watched._agents_sdk_task = task  # type: ignore[attr-defined]
    setattr(task, attribute, watched)
    return True


HOST = Host(_hook)
