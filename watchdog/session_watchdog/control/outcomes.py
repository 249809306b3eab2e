"""Sends an operator's orders and waits for their outcomes, with or without a daemon."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Holder
from session_watchdog.domain import reports
from session_watchdog.store import orders
from session_watchdog.store.client import Namespace
from session_watchdog.store.incidents import read_incidents
from session_watchdog.store.orders import Order, Progress, Sent

_POLL_SECONDS_MIN, _POLL_SECONDS_MAX = 0.005, 0.1
# How long to wait for the daemon's event after a report, or for a report after a run has closed.
_SETTLE_SECONDS = 2.0
_ANSWER_SECONDS_MIN = 3.0

_RESULTS = {
    "abort": {
        "session_aborted": "aborted",
        "abort_failed": "abort_failed",
        "session_ended": "ended",
        "session_recovered": "refused",
        "session_lost": "silent",
    },
    "snapshot": {
        "snapshot_exported": "taken",
        "snapshot_failed": "snapshot_failed",
        "session_ended": "ended",
    },
}


@dataclass
class Outcome:
    order: Order
    result: str
    """One of `_RESULTS`, or `observe_only` or `unfinished`."""
    event: Json = field(default_factory=dict)
    """The event with the outcome, or the same fields taken from the agent's own report."""
    has_acted: bool = False
    """The agent has acted on it, so an abort has an incident."""
    may_follow: bool = False
    """The agent has the command, or may have, and can still carry it out."""


@dataclass
class _Pending:
    order: Order
    has_acted: bool = False
    provisional: Outcome | None = None
    settle_at: float = math.inf


async def carry_out(
    namespace: Namespace,
    wanted: Sequence[Order],
    timeout: float,
    stop: asyncio.Event | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> list[Outcome]:
    """At the timeout, or once `stop` is set, unacknowledged orders are withdrawn."""
    found = {
        each: Outcome(each, "observe_only")
        for each in wanted
        if each.action == "abort" and each.run.observe
    }
    if allowed := [each for each in wanted if each not in found]:
        fresh = [each for each in allowed if not each.is_repeat]
        sent = await orders.send(namespace, fresh)
        for order, result in zip(fresh, sent.results, strict=True):
            if result != "sent":
                found[order] = Outcome(order, result)
        found |= await _recorded(namespace, allowed)
        poller = _OutcomePoller(
            namespace, sent, [each for each in allowed if each not in found], clock
        )
        await poller.poll(timeout, stop or asyncio.Event())
        found.update((each.order, each) for each in poller.outcomes)
    return [found[each] for each in wanted]


async def _recorded(namespace: Namespace, wanted: list[Order]) -> dict[Order, Outcome]:
    """The outcomes already known from earlier orders with the same subject."""
    found = {
        each: Outcome(each, "taken", has_acted=True)
        for each in wanted
        if each.action == "snapshot" and each.is_repeat
    }
    aborts = {each.subject: each for each in wanted if each.action == "abort"}
    for incident in await read_incidents(namespace, list(aborts)):
        order, event = aborts[incident.id], incident.event(incident.outcome or "abort_failed")
        if result := _RESULTS["abort"].get(event.get("type", "")):
            found[order] = Outcome(order, result, incident.base | event, has_acted=True)
    return found


class _OutcomePoller:
    """Polls for outcomes: in the daemon's events, or with no daemon, in the agents' raw reports."""

    def __init__(
        self, namespace: Namespace, sent: Sent, waiting: list[Order], clock: Callable[[], float]
    ) -> None:
        self._namespace = namespace
        self._sent = sent
        self._pending = {each.subject: _Pending(each, each.is_repeat) for each in waiting}
        self._clock = clock
        self._began = clock()
        self.outcomes: list[Outcome] = []

    async def poll(self, timeout: float, stop: asyncio.Event) -> None:
        has_daemon = await self._namespace.client.hexists(self._namespace.keys.meta, "leader")
        while self._pending:
            waited = self._clock() - self._began
            await asyncio.sleep(min(max(waited / 10, _POLL_SECONDS_MIN), _POLL_SECONDS_MAX))
            # Read the progress first, so that a run shown as ended has its report in the stream
            # already.
            pending = list(self._pending.values())
            states = await orders.progress(self._namespace, [each.order for each in pending])
            await self._read_reports(_SETTLE_SECONDS if has_daemon else 0)
            await self._read_events()
            is_over = stop.is_set() or self._clock() - self._began >= timeout
            await self._judge(list(zip(pending, states, strict=True)), is_over)

    async def _read_reports(self, settle_seconds: float) -> None:
        async for fields in self._sent.reports.read():
            with suppress(BadRecord):
                report = records.decode(fields.get(b"report"))
                pending = self._pending.get(records.optional(report, "incident", str) or "")
                if pending is None:
                    continue
                holder = Holder.parse(fields.get(b"holder", b""), fields.get(b"about"))
                change = reports.change_for(holder, report)
                pending.has_acted |= change.base is not None
                event = {**(change.base or {}), **(change.head or {})}
                order = pending.order
                result = _RESULTS[order.action].get(event.get("type", ""))
                if order.action == "snapshot" and change.wants_export:
                    result = "taken"
                # A second command for a run that the first has aborted is answered with `ended`.
                is_late = (
                    result == "ended"
                    and pending.provisional
                    and pending.provisional.result == "aborted"
                )
                if result is not None and not is_late:
                    pending.provisional = Outcome(order, result, event, pending.has_acted)
                    # A command that came too late opens no incident, so no event will follow.
                    pending.settle_at = self._clock() + (settle_seconds if change.base else 0)

    async def _read_events(self) -> None:
        async for fields in self._sent.events.read():
            with suppress(BadRecord):
                event = records.decode(fields.get(b"event"))
                pending = self._pending.get(records.required(event, "id", str).partition(".")[0])
                type = records.required(event, "type", str)
                if pending and (result := _RESULTS[pending.order.action].get(type)):
                    self._finish(Outcome(pending.order, result, event, has_acted=True))

    async def _judge(self, states: list[tuple[_Pending, Progress]], is_over: bool) -> None:
        now, given_up = self._clock(), []
        for pending, state in states:
            order = pending.order
            if order.subject not in self._pending:
                continue
            pending.has_acted |= state.has_acted
            if pending.provisional is None and not state.is_live and not pending.has_acted:
                pending.provisional = Outcome(order, "ended")
                pending.settle_at = now + _SETTLE_SECONDS
            elif pending.provisional and pending.has_acted and not pending.provisional.has_acted:
                pending.provisional, pending.settle_at = None, math.inf
            # Without a daemon nobody judges silence, so an answer is given one lease to come.
            answer_by = self._began + max(order.run.holder.lease_ms / 1000, _ANSWER_SECONDS_MIN)
            is_unanswered = state.is_unacknowledged and not pending.has_acted and now >= answer_by
            if pending.provisional is not None:
                if is_over or now >= pending.settle_at:
                    given_up.append(pending.provisional)
            elif state.is_live and (state.is_silent or is_unanswered):
                given_up.append(Outcome(order, "silent", {}, pending.has_acted, may_follow=True))
            elif is_over:
                given_up.append(
                    Outcome(order, "unfinished", {}, pending.has_acted, may_follow=True)
                )
        not_acted = [each for each in given_up if not each.has_acted]
        withdrawn = await orders.withdraw(self._namespace, [each.order for each in not_acted])
        for outcome, is_certain in zip(not_acted, withdrawn, strict=True):
            outcome.may_follow &= not is_certain
        for outcome in given_up:
            self._finish(outcome)

    def _finish(self, outcome: Outcome) -> None:
        del self._pending[outcome.order.subject]
        self.outcomes.append(outcome)
