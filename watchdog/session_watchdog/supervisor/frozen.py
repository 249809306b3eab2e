"""Takes snapshots of frozen child processes, interrupts them, and reports dead ones.

It runs on its own thread, since it waits for Redis and py-spy.
"""

import queue
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from agents_sdk.lowlevel import ExternalSession
from agents_sdk.wire import Json, supervision
from agents_sdk.wire.judging.records import BadRecord
from agents_sdk.wire.supervision import Pulse
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.supervisor.command import Command
from session_watchdog.supervisor.descendant import Descendant
from session_watchdog.supervisor.snapshot import View
from session_watchdog.supervisor.stacks import read_stacks
from session_watchdog.supervisor.store import Store

_ROUND_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_FINISH_SECONDS_MAX = 3.0
_HEADING = (
    "sessionId", "runId", "service", "host", "pid", "labels", "phase", "unmet", "traceId", "reason",
    "stagnantStep",
)  # fmt: skip


@dataclass
class _Freeze:
    pulse: Pulse
    """The last pulse before the freeze."""
    incidents: set[str] = field(default_factory=set)
    is_judged: bool = False
    interrupt_at: float = 0.0


class FrozenProcesses:
    def __init__(
        self,
        command: Command,
        store: Store,
        session: ExternalSession,
        descendants: Callable[[], Collection[Descendant]],
    ) -> None:
        self._command = command
        self._store = store
        self._session = session
        self._descendants = descendants
        self._deaths: queue.SimpleQueue[tuple[str, int | None, bool] | None] = queue.SimpleQueue()
        self._freezes: dict[Descendant, _Freeze] = {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.reported: set[int | None] = set()
        """The statuses of the deaths that have incidents."""

    def start(self) -> None:
        self._thread.start()

    def report_death(self, holder: str, status: int | None, is_implicit: bool) -> None:
        """With `is_implicit`, `--instrument` opened the session, which ends with no incident."""
        self._deaths.put((holder, status, is_implicit))

    def finish(self) -> None:
        self._deaths.put(None)
        self._thread.join(_FINISH_SECONDS_MAX)

    def _run(self) -> None:
        pause = _ROUND_SECONDS
        while True:
            # If Redis is down, the keeper has logged that, and an expired lease reveals a death
            # later.
            with suppress(BadRecord, *REDIS_ERRORS):
                wait, pause = pause, _RETRY_SECONDS
                with suppress(queue.Empty):
                    if (death := self._deaths.get(timeout=wait)) is None:
                        return
                    self._record_death(*death)
                if self._deaths.empty():
                    self._check_freezes()
                pause = _ROUND_SECONDS

    def _record_death(self, holder: str, status: int | None, is_implicit: bool) -> None:
        if is_implicit and not self._store.open_incidents(holder):
            self._store.close_runs(holder)
        if self._store.report_death(holder, status):
            self.reported.add(status)

    def _check_freezes(self) -> None:
        before, self._freezes = self._freezes, {}
        for each in self._descendants():
            if (pulse := each.pulse) and each.is_quiet(time.monotonic()):
                known = before.get(each)
                self._freezes[each] = known if known and known.pulse is pulse else _Freeze(pulse)
        for each, freeze in self._freezes.items():
            with suppress(*REDIS_ERRORS if freeze.pulse.enforces_offline else ()):
                self._attach_stacks(each, freeze)
            if self._is_due_an_interrupt(each, freeze):
                # If another thread holds the GIL, the main thread is not the cause, so check again
                # later.
                freeze.interrupt_at = time.monotonic() + _RETRY_SECONDS
                if self._main_thread_holds_gil(each) and each.pulse is freeze.pulse:
                    freeze.interrupt_at = float("inf")
                    each.order(supervision.INTERRUPT)

    def _attach_stacks(self, descendant: Descendant, freeze: _Freeze) -> None:
        view: View | None = None
        for incident in set(self._store.open_incidents(freeze.pulse.holder)) - freeze.incidents:
            base = self._store.incident_without_snapshot(incident)
            # The process's own snapshot has more detail, so leave it to a keeper that is only slow.
            is_stall = base is not None and base.get("reason") != "process_silent"
            if is_stall and descendant.silent_for(time.monotonic()) < 0:
                continue
            freeze.incidents.add(incident)
            freeze.is_judged = True
            if base:
                view = view or self._command.view(descendant.process)
                self._attach(incident, base, view)

    def _attach(self, incident: str, base: Json, view: View) -> None:
        heading = {"id": incident, "incidentId": incident, **{k: base.get(k) for k in _HEADING}}
        report = {
            "kind": "snapshot",
            "incident": incident,
            "run": self._session.run_number,
            "session": {"id": base.get("sessionId")},
            "cause": {"reason": base.get("reason"), "stuckAt": view.stuck_at},
        }
        self._session.attach(report, view.snapshot(heading))

    def _is_due_an_interrupt(self, descendant: Descendant, freeze: _Freeze) -> bool:
        pulse, now = freeze.pulse, time.monotonic()
        if not pulse.owns_signal or not pulse.main_runs or now < freeze.interrupt_at:
            return False
        is_silent = (freeze.is_judged or pulse.enforces_offline) and descendant.silent_for(now) >= 0
        if is_silent and pulse.limit_at is not None and now >= pulse.limit_at + descendant.paused:
            return True
        return not self._store.runs_to_abort(pulse.holder).isdisjoint(map(str, pulse.main_runs))

    def _main_thread_holds_gil(self, descendant: Descendant) -> bool:
        process, state = descendant.process, descendant.state()
        if state == psutil.STATUS_STOPPED:
            return False
        for thread in read_stacks(self._command.tree, [process]).threads:
            if thread["owns_gil"]:
                return bool(
                    thread["os_thread_id"] == process.pid or thread["thread_name"] == "MainThread"
                )
        # A thread that waits for the GIL sleeps.
        return state == psutil.STATUS_RUNNING
