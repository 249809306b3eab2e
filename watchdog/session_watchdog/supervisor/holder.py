"""The command's own session: the SDK's keeper, made to look at the tree in place of ourselves."""

import math
import time
from dataclasses import dataclass
from typing import cast

from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, Leases
from agents_sdk._keeper.obeying.incidents import Incidents, _Incident
from agents_sdk._keeper.runner import Runner
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Holder, Options, Run, Scope
from agents_sdk._session.entry import close_run
from agents_sdk._snapshot.place import place_fields
from agents_sdk._util.callback_threads import Errands
from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from session_watchdog.supervisor.snapshot import View
from session_watchdog.supervisor.tree import Tree

LEASE_SECONDS = 15.0
GRACE_SECONDS = 5.0
# A verdict's snapshot follows its `stuckAt` at once, and can share that reading.
_VIEW_SECONDS = 0.5


class _Views:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._latest: tuple[float, View] | None = None

    def get(self) -> View:
        if self._latest is None or time.monotonic() > self._latest[0] + _VIEW_SECONDS:
            view = View(self.tree)
            self._latest = time.monotonic(), view
        return self._latest[1]


@dataclass(frozen=True)
class _Settings(Settings):
    views: _Views

    @property
    def hello(self) -> Json:
        return {**super().hello, "pid": self.views.tree.pid}


class _Leases(Leases):
    views: _Views

    def _place_of(self, lease: Lease, limit: limits.Limit, scopes: list[Scope]) -> str | None:
        return self.views.get().stuck_at


class _Incidents(Incidents):
    def _snapshot(
        self, lease: Lease, incident: _Incident, now: float, standalone: bool = False
    ) -> None:
        run, cause, settings = lease.run, incident.cause, cast(_Settings, self._settings)
        view, about = settings.views.get(), settings.hello
        cause.setdefault("inactiveMs", max(limits.floor_ms(now - run.progress_at()), 0))
        if not cause.get("stuckAt"):
            cause |= place_fields(view.stuck_at)
        heading = {
            "id": incident.id,
            "incidentId": None if standalone else incident.id,
            "sessionId": run.options.id,
            "runId": run.id,
            **{name: about[name] for name in ("service", "host", "pid")},
            "labels": {},
            "reason": cause["reason"],
            "stagnantStep": cause.get("step"),
            "ageMs": limits.floor_ms(now - run.root.began),
        }
        report = self._report_of("snapshot", run, incident, standalone=standalone)
        self._outbox.upload(report, incident.id, view.snapshot(heading))


class _Keeper(Keeper):
    leaves_open = False

    def __init__(
        self, holder: Holder, settings: Settings, errands: Errands, presence: Presence
    ) -> None:
        super().__init__(holder, settings, errands, presence)
        self._leases = leases = _Leases(self.outbox, self.freezes, self._census)
        leases.views = cast(_Settings, settings).views
        self.incidents = _Incidents(settings, self._by_number, self.outbox, self._census, errands)

    def retire_all(self) -> None:
        if not self.leaves_open:
            super().retire_all()


class CommandSession(Runner):
    """It is open until `end`, so an abort counts as done only once the tree has gone."""

    keeper_type = _Keeper

    def __init__(
        self, tree: Tree, address: RedisAddress, keys: Keys, service: str, options: Options
    ) -> None:
        settings = _Settings(service, LEASE_SECONDS, GRACE_SECONDS, False, _Views(tree))
        super().__init__(settings, address, keys)
        self.run = run = Run(self.holder, options)
        run.root.began = run.root.last = run.clock()
        run.root.closed = run.closed = False
        self.holder.runs[run.number] = run
        run.mark_urgent()
        self._countdown: Scope | None = None

    def progress(self, at: float | None = None) -> None:
        """From any thread."""
        run = self.run
        at = run.clock() if at is None else at
        if at > run.outside.last:
            run.outside.last = at
            if run.attention and run.stop is None:
                run.attention = False
                run.call_keeper()

    def count_down(self, trouble: str | None, seconds: float) -> None:
        """While a trouble lasts it is a step with a timeout, so the daemon's policy decides."""
        run, step = self.run, self._countdown
        trouble = None if seconds == math.inf else trouble
        if trouble == (step and step.name):
            return
        if step is not None:
            step.closed = True
            del run.scopes[step]
            self._countdown = None
        if trouble is not None:
            step = self._countdown = Scope(run, run.root.idle, seconds)
            step.name, step.parent, step.outer = trouble, run.root, run.root
            step.began, step.last = run.clock(), run.root.last
            step.closed = False
            run.scopes[step] = None
        run.call_keeper()

    def attach(self, report: Json, snapshot: str) -> None:
        """Uploads a snapshot for a descendant's incident. From any thread."""
        self._post("attach", (report, report["incident"], snapshot))

    def end(self, failed: bool) -> None:
        self.run.failed = failed
        close_run(self.run)
        self.close()

    def abandon(self) -> None:
        """Stops with the session still open in Redis, as a crash would leave it."""
        cast(_Keeper, self._keeper).leaves_open = True
        self.close()

    def _take(self, kind: str, content: object) -> None:
        if kind == "attach":
            self._keeper.outbox.upload(*cast(tuple[Json, str, str], content))
        else:
            super()._take(kind, content)
