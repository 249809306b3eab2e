"""One request and its response, as they bear on the request's session."""

import json
import math

from agents_sdk._errors import SessionAborted, StepStalled
from agents_sdk._hosts.web.routes import RequestLabels
from agents_sdk._model.client import Client
from agents_sdk._model.run import INERT, Run, current_scope
from agents_sdk._model.strands import running_strand
from agents_sdk._session.session import IDLE_DEFAULT, Request, Session

INCIDENT_HEADER = "x-watchdog-incident"

# A shorter time in the server's code is only the cost of writing.
_BLOCKED_SECONDS_MIN = 0.02


class _UngatedSession(Session):
    """The middleware's own `finally` takes an injected abort that is pending, as a gate would."""

    __exit__ = Session.__exit__
    __aexit__ = Session.__aexit__


class Exchange(Client):
    run: Run = INERT
    has_begun = False
    """It is too late for a 504."""
    unhandled: SessionAborted | StepStalled | None = None
    """An inner session's or a step's, which the framework is about to turn into a 500."""

    def __init__(
        self, request: Request, labels: RequestLabels, package: str, background: float | None
    ) -> None:
        self.senders = {}
        self.labels, self._package, self._background = labels, package, background
        if (around := current_scope().run) is not INERT and _has_leaked(around):
            request.parent = False
        self.session = _UngatedSession(request)

    def enter(self) -> None:
        """The first thing in the session's block."""
        self.run = run = self.session._run
        run.limits.serve(self)
        run.block.count_as_users(self._package)

    def leave(self) -> None:
        """The last thing in the block. A job that it gave up on has the request's idle limit."""
        self.labels.settle()
        run = self.run
        if not run.owned.work:
            run.limits.serve(None)
        elif self.is_served:
            run.root.last, run.root.idle = run.clock(), run.options.idle

    @property
    def is_aborted(self) -> bool:
        """What the app sends from then on is held back, or it could pass for a clean end."""
        run = self.run
        return self.unhandled is not None or (run.stop is not None and not run.abort.shields)

    def progress(self) -> None:
        run = self.run
        if not run.scopes:
            run.root.last = run.clock()
            if not run.needs_slow_path:
                return
        self.session.touch()
        if run.has_generator:
            # The response's generator may run in another context, which the touch did not reach.
            now = run.clock()
            for scope in list(run.scopes):
                if scope.in_generator is not None and scope.run is run and not scope.is_call:
                    scope.last = now

    def credit(self, since: float) -> None:
        """The time for which the client held the session up was not its idleness."""
        now = self.run.clock()
        if now - since >= _BLOCKED_SECONDS_MIN:
            _credit(self.run, since, now)

    def finish(self) -> None:
        """What runs after the response, such as a background task, keeps nobody waiting."""
        run, background = self.run, self._background
        root = run.root
        self.is_served, root.last, root.timeout = True, run.clock(), math.inf
        if background is not None:
            _go_to_background(run, root.idle, background)
            run.mark_urgent()
        elif root.idle < IDLE_DEFAULT:
            _go_to_background(run, root.idle, IDLE_DEFAULT)


def _go_to_background(run: Run, before: float, idle: float) -> None:
    """With the open steps and child sessions that have inherited the request's limit."""
    run.root.idle = idle
    run.limits.go_to_background(idle)
    for scope in list(run.scopes):
        if scope.idle is before:
            scope.idle = idle
            if scope.run is not run:
                _go_to_background(scope.run, before, idle)
                scope.run.mark_urgent()


def _credit(run: Run, since: float, now: float) -> None:
    for scope in (run.root, *run.scopes):
        if scope.run is run:
            last = max(scope.last, run.outside.last)
            scope.last = min(now, last + now - max(since, last))
        else:
            _credit(scope.run, since, now)
    run.mark_urgent()


def _has_leaked(around: Run) -> bool:
    """A server may start a connection's next request in the context of the one before."""
    return any(
        each.limits.client is not None
        and each.limits.client.is_served
        and each.root.strand != running_strand()
        for each in around.lineage()
    )


def gateway_timeout(error: SessionAborted) -> tuple[list[tuple[str, str]], bytes]:
    """The headers and the body of a 504. The stuck line is not for clients to see."""
    body = json.dumps({"reason": error.reason, "incident": error.incident_id}).encode()
    headers = [("content-type", "application/json"), ("cache-control", "no-store")]
    return [*headers, (INCIDENT_HEADER, error.incident_id or "")], body
