"""Tasks, on asyncio's loops and on uvloop's."""

import functools
from typing import Any

from agents_sdk._abort.at_progress import take_abort_or_read
from agents_sdk._model.generators import open_generators
from agents_sdk._model.owner import calling_owner, carried_owner
from agents_sdk._model.run import NOWHERE, current_scope
from agents_sdk._model.work import Owner, carried
from agents_sdk._runtime.patches import Function
from agents_sdk._runtime.tasks import running_loop


def create_task(create: Function) -> Function:
    @functools.wraps(create)
    def hooked(self: Any, coro: Any, **options: Any) -> Any:
        scope = current_scope()
        if carried_owner() is None and not open_generators:
            if scope is NOWHERE:
                return create(self, coro, **options) if options else create(self, coro)
            run = scope.run
            if run.has_plain_steps and not (run.parent or scope.closed or "context" in options):
                task = create(self, coro, **options) if options else create(self, coro)
                run.owned.add_task(task)
                if run.stop is not None:
                    task.add_done_callback(take_abort_or_read)
                return task
        return _create_for_owner(create, self, coro, options)

    return hooked


def _create_for_owner(create: Function, loop: Any, coro: Any, options: dict[str, Any]) -> Any:
    in_context = current_scope()
    scope, runs = calling_owner()
    context = options.get("context")
    # The context may be older than the scope: a `Runner` keeps one, and a generator loses its own.
    may_lack_scope = scope.run is not in_context.run or running_loop() is None
    if runs and context is not None and may_lack_scope:
        try:
            context.run(carried.set, Owner(scope, runs))
        except RuntimeError:  # It is the running one.
            carried.set(Owner(scope, runs))
    task = create(loop, coro, **options)
    for run in runs:
        run.owned.add_task(task)
        if run.stop is not None:
            task.add_done_callback(take_abort_or_read)
    return task
