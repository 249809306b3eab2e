"""A circuit breaker: spares a failing service, and its callers the wait."""

import time
from collections.abc import Callable
from typing import Literal

from agents_sdk._util import checks
from agents_sdk.guard._settings import finite_count, finite_seconds
from agents_sdk.guard._shared import Shared
from agents_sdk.wire import Json

State = Literal["closed", "open", "half_open"]


class Breaker(Shared):
    """Opens after `failures` calls in a row have failed, and refuses all for `cooldown` seconds.

    It then admits `probes` calls. It closes once half of them have succeeded, and opens again once
    more than half have failed. Guards that call one service may share it.
    """

    def __init__(
        self,
        failures: int = 5,
        cooldown: float = 30,
        probes: int = 3,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._failures_max = finite_count("failures", failures)
        self._cooldown = finite_seconds("cooldown", cooldown)
        self._probes = finite_count("probes", probes)
        checks.function("clock", clock)
        self._clock = clock
        self._term = 0
        """Counts changes of state. A call's result counts only in the term that admitted it."""
        self._probes_at = self._probed_at = 0.0
        self._state: State = "closed"
        self._failed = self._succeeded = self._admitted = 0
        super().__init__()

    def __repr__(self) -> str:
        return f"<Breaker, {self.state}>"

    @property
    def state(self) -> State:
        now = self._clock()
        with self._lock:
            self._cool(now)
            return self._state

    def _admit(self) -> int | None:
        """Returns the term to hand to `_report`, or None for a refusal."""
        now = self._clock()
        with self._lock:
            self._cool(now)
            if self._state == "half_open" and now >= self._probed_at + self._cooldown:
                # Probes that hang must not keep it shut. A slow one's result still counts.
                self._admitted = self._failed + self._succeeded
            if self._state == "half_open" and self._admitted < self._probes:
                self._admitted += 1
                self._probed_at = now
            elif self._state != "closed":
                return None
            return self._term

    def _may_go_on(self, term: int) -> bool:
        """Whether a call that it admitted may retry. Others may have opened it since."""
        return self._term == term or self._state == "closed"

    def _report(self, term: int, is_healthy: bool | None) -> None:
        """None says nothing about the service, and gives a probe's place to another call."""
        now = self._clock()
        with self._lock:
            if term != self._term:
                return
            is_probe = self._state == "half_open"
            if is_healthy is None:
                self._admitted -= is_probe
            elif not is_healthy:
                self._failed += 1
                if self._failed >= (self._probes // 2 + 1 if is_probe else self._failures_max):
                    self._probes_at = now + self._cooldown
                    self._become("open")
            elif is_probe:
                self._succeeded += 1
                if 2 * self._succeeded >= self._probes:
                    self._become("closed")
            else:
                self._failed = 0

    def _seconds_to_probes(self) -> float:
        return max(self._probes_at - self._clock(), 0.0)

    def _facts(self) -> Json:
        """As of the latest call: the clock may be the user's code."""
        return {"state": self._state, "failures": self._failed}

    def _cool(self, now: float) -> None:
        if self._state == "open" and now >= self._probes_at:
            self._become("half_open")

    def _become(self, state: State) -> None:
        self._state = state
        self._term += 1
        if state != "open":
            self._failed = self._succeeded = self._admitted = 0

    def _forget_other_threads(self) -> None:
        super()._forget_other_threads()
        if self._state == "half_open":
            self._become("half_open")  # Their probes will never report here.
