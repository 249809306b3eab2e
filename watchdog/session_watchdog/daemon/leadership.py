"""Elects one daemon to lead a namespace. The leader advances the watch clock.

The watch clock is a counter in Redis of the time that a daemon has been watching. Silence is
measured on it, so an outage of Redis or of the daemon expires no lease.
"""

import math
import os
from collections.abc import Callable

import structlog

from agents_sdk.wire import Json
from session_watchdog.store.client import Namespace
from session_watchdog.store.leader import (
    Claim,
    NotLeader,
    Term,
    TickRequest,
    TickResult,
    claim_lead,
)

TAKEOVER_SECONDS = 1.0
# The most that a tick adds to the clock. What delayed the daemon may have delayed the agents too.
TICK_GAP_MS_MAX = 200

log = structlog.get_logger()


class Leadership:
    def __init__(self, namespace: Namespace, clock: Callable[[], float]) -> None:
        self._namespace = namespace
        self._clock = clock
        self._token = os.urandom(8).hex()
        self._former = ""
        self._seen: Claim | None = None
        self._seen_since = 0.0
        self._ticked_at = 0.0
        self._round_trip_ms = 0
        self._published_epoch: str | None = None
        self.term: Term | None = None
        self.watch_clock_ms = 0

    @property
    def is_standby(self) -> bool:
        """Another daemon is known to lead. Without a term this is false while Redis is away."""
        return self.term is None and self._seen is not None and self._seen.role != "leading"

    @property
    def role(self) -> str | None:
        """What Redis last answered to this daemon's claim."""
        return self._seen.role if self._seen else None

    def note_published_epoch(self, epoch: str | None) -> None:
        """Notes the epoch in the broker's status: the only sign that Redis came back empty."""
        if epoch and not (self.term and self.term.epoch == epoch):
            self._published_epoch = epoch

    async def campaign(self) -> None:
        seen = self._seen
        evidence: Json = {"former": self._former, "epoch": os.urandom(8).hex()}
        if seen is not None and seen.epoch:
            evidence["known"] = {"epoch": seen.epoch, "clock": self.watch_clock_ms}
            if self._clock() - self._seen_since >= TAKEOVER_SECONDS:
                evidence["stalled"] = {
                    "leader": seen.leader,
                    "clock": seen.clock_ms,
                    "fullTicks": seen.full_ticks,
                }
        claim = await claim_lead(self._namespace, self._token, evidence)
        now = self._clock()
        if claim != seen:
            self._seen, self._seen_since = claim, now
        self.watch_clock_ms = claim.clock_ms
        if claim.role == "leading":
            self.term = Term(self._namespace, self._token, claim.epoch)
            # Beats that the former leader saw last count from now. That can only delay a verdict.
            self._ticked_at, self._round_trip_ms = now, TICK_GAP_MS_MAX
            log.info("leading", namespace=self._namespace.name, epoch=claim.epoch)
        elif seen is None or seen.role != claim.role:
            self._log_role(claim)

    def _log_role(self, claim: Claim) -> None:
        if claim.role == "standby":
            log.info("standing_by", namespace=self._namespace.name)
        else:
            log.error(
                "namespace_is_newer",
                namespace=self._namespace.name,
                mend="A later release of the daemon has written here. Upgrade this one.",
            )

    async def tick(self, term: Term, wanted: TickRequest) -> TickResult:
        sent_at = self._clock()
        elapsed_ms = math.floor((sent_at - self._ticked_at) * 1000)
        clock_ms = self.watch_clock_ms + min(elapsed_ms, TICK_GAP_MS_MAX)
        try:
            if self._published_epoch not in (None, term.epoch):
                await term.announce_loss()
            self._published_epoch = None
            due = await term.tick(self.watch_clock_ms, clock_ms, self._round_trip_ms, wanted)
        except NotLeader:
            self._former, self._token = self._token, os.urandom(8).hex()
            self.term, self._seen_since = None, self._clock()
            raise
        except BaseException:
            # The tick may have been applied at an unknown time, so assume the longest round trip.
            self._round_trip_ms = TICK_GAP_MS_MAX
            raise
        if due.is_full:
            self._ticked_at, self._round_trip_ms = self._clock(), TICK_GAP_MS_MAX
        elif elapsed_ms:
            # The fraction of a millisecond that was not counted is left for the next tick.
            self._ticked_at += elapsed_ms / 1000
            self._round_trip_ms = math.ceil((self._clock() - self._ticked_at) * 1000)
            self.watch_clock_ms = clock_ms
        return due
