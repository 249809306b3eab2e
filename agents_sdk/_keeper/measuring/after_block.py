"""A run whose block has ended stays open, and watched, for as long as work of its own goes on."""

import math
from collections.abc import Sequence

from agents_sdk._inspect.census import Census
from agents_sdk._inspect.claims import Claims
from agents_sdk._model.run import Run
from agents_sdk._model.work import Started, Work
from agents_sdk._runtime.frames import await_chain, is_users

# A job tells of its end, but a task or a child does not.
_LOOK_EVERY_SECONDS = 0.5


def review(run: Run, census: Census, now: float) -> float:
    """Returns when to look again."""
    if not run.block.has_left or run.closed:
        return math.inf
    if run.abort.fate is None:
        claims = Claims(run, census)
        claims.survey()
        own = [each for each in claims.live() if _is_worth_watching(each, run)]
        handed_over = [each for each in claims.handed_over if _is_worth_watching(each, run)]
        if own or handed_over:
            run.limits.hand_over(not own)
            _keep_limits(run, own or handed_over)
            return now + _LOOK_EVERY_SECONDS
    run.close()
    return math.inf


def _is_worth_watching(started: Started, run: Run) -> bool:
    if isinstance(started, Work):
        # A child session watches its own.
        return started.scope.run is run or started.scope.run.closed
    # A bare `queue.get()` that the block raced against its work is only litter.
    in_call = any(each.is_call and each.strand is started for each in list(run.scopes))
    return in_call or any(is_users(frame, run.block.package) for frame in await_chain(started))


def _keep_limits(run: Run, watched: Sequence[Started]) -> None:
    """Work keeps the time that its step allowed it, though the step has ended with the block."""
    root = run.root
    for scope in (each.scope for each in watched if isinstance(each, Work)):
        if scope.closed and scope is not root:
            left = scope.began + scope.timeout - root.last
            root.idle = max(root.idle, min(scope.idle, left))
    if run.limits.has_handed_over:
        root.timeout = math.inf
        root.idle = max(root.idle, run.limits.background_idle or 0)
