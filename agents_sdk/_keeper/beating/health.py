"""Whether anyone is watching. Each change is logged once."""

import logging
import threading
import time
from dataclasses import dataclass

from agents_sdk._keeper.beating.redis_import import redis_import
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire.connecting import CAUSES_AN_OUTAGE_MAX

# The watch clock moves twenty times a second, and a standby takes over within this.
_DAEMON_PATIENCE_SECONDS = 2.5
FIRST_REPLY_SECONDS_MAX = 2.0
# Shorter, since a daemon that was only slow would have given the same verdicts.
OFFLINE_AFTER_SECONDS = 1.5


@dataclass(frozen=True)
class Health:
    """What `Watchdog.health` returns. It reflects the latest beat, and asking does no I/O."""

    redis: bool
    daemon: bool
    sessions: int
    leaked_threads: int
    """Threads that still work for a session whose abort has failed."""
    problem: str | None
    """Why sessions are not being watched, and what to do about it."""
    blind_spots: tuple[str, ...] = ()
    """Model clients that are not watched, and what `Watchdog.instrument` cannot see in others."""

    @property
    def watched(self) -> bool:
        return self.redis and self.daemon


class Presence:
    def __init__(self, callbacks: CallbackThreads, where: str, namespace: str) -> None:
        self._callbacks = callbacks
        self._where = where
        self._namespace = namespace
        self._watch_clock: int | None = None
        self._still_since: float | None = None
        self._logged: str | None = None
        self._causes: set[str | None] = set()
        """Those of the present outage that have been logged."""
        self._is_observed = False
        self._has_heard = threading.Event()
        self._made_at = time.monotonic()
        self.redis = False
        self.daemon = False
        self.problem: str | None = f"Still connecting to Redis at {where}."
        self.consequence = "sessions run unwatched"
        self._unproven_since: float | None = None
        """When the first beat was sent that has not shown a daemon to be there."""

    def ask(self, now: float) -> None:
        """A beat begins."""
        if self._unproven_since is None:
            self._unproven_since = now

    def is_offline(self, now: float) -> bool:
        since = self._unproven_since
        return self.is_away or (since is not None and now - since >= OFFLINE_AFTER_SECONDS)

    @property
    def is_in_doubt(self) -> bool:
        """Whether another beat, soon, would settle if there is a daemon."""
        return self.redis and self._still_since is not None and self._logged != "daemon"

    @property
    def is_away(self) -> bool:
        return not self.redis and self._logged == "redis"

    def is_observed(self) -> bool:
        """Whether the daemon's policy is to abort nothing. For any thread but the keeper's.

        An abort cannot be taken back, so a process that has only just started waits to be told.
        """
        began = max(self._made_at, redis_import.done_at)
        self._has_heard.wait(began + FIRST_REPLY_SECONDS_MAX - time.monotonic())
        return self._is_observed

    def answered(self, watch_clock: int, now: float, is_observed: bool = False) -> None:
        # Just after an outage the daemon has yet to say it again, so only a sure "no" counts.
        self._is_observed |= is_observed
        self._has_heard.set()
        self.redis = True
        self._causes.clear()
        before, self._watch_clock = self._watch_clock, watch_clock
        if before is not None and watch_clock > before:
            self._is_observed = is_observed
            self.daemon, self.problem, self._still_since = True, None, None
            self._unproven_since = None
            if self._logged is not None:
                self._logged = None
                self._callbacks.log(logging.INFO, "Sessions are being watched again.")
            return
        if self._still_since is None:
            self._still_since = now
        if now - self._still_since >= _DAEMON_PATIENCE_SECONDS:
            self._is_observed = is_observed
            self._lose(
                "daemon",
                f"No daemon is watching namespace {self._namespace!r} at {self._where}, so"
                f" {self.consequence}. Start one with `session-watchdog serve`.",
            )
        elif not self.daemon:
            self.problem = f"No daemon has been seen yet in namespace {self._namespace!r}."

    def failed(self, why: str, mend: str | None = None, cause: str | None = None) -> None:
        """An outage is logged again when it has a new `cause`."""
        if cause not in self._causes and len(self._causes) < CAUSES_AN_OUTAGE_MAX:
            self._causes.add(cause)
            self._logged = None
        self._has_heard.set()
        mend = mend or "Start it, correct the URL, or try `session-watchdog serve --embedded`"
        self.redis, self._watch_clock, self._still_since = False, None, None
        self._lose(
            "redis",
            f"Redis at {self._where} cannot be used ({why}), so {self.consequence}. {mend}.",
        )

    def _lose(self, part: str, problem: str) -> None:
        self.daemon, self.problem = False, problem
        if self._logged != part:
            self._logged = part
            self._callbacks.log(logging.WARNING, problem)
