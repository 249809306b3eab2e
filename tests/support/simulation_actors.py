"""The simulation's sessions. Each keeps its own account of when it broke its limit."""

import math

from support.world_agents import Work

# Two of the longest steps: the least limit that an actor which acts at every step can keep.
_MARGIN_MS = 400


class Actor:
    KINDS = ("healthy", "brief", "slow", "hung", "hung in a step", "stubborn", "observed")

    def __init__(self, simulation, process, name, kind):
        self._world, random = simulation.world, simulation.random
        self.process, self.name, self.kind = process, name, kind
        self.limit_ms = random.choice([600, 900, 1_500])
        self._progress_ms = now_ms = self._world.now_ms
        self._stops_at_ms = math.inf if kind == "healthy" else now_ms + random.randrange(1_500)
        # A slow one comes back about when its verdict does, to race it.
        self._resumes_after_ms = self.limit_ms + random.randrange(-100, 500)
        self._resists_ms = 1_500 if kind == "stubborn" else random.randrange(300)
        self._is_stopped = False
        self.stalls = 0
        self.told_at_ms = None
        self.work = Work(process, name, idle=self.limit_ms / 1000, observe=kind == "observed")

    def __repr__(self):
        return f"<{self.name}: {self.kind}, limit {self.limit_ms} ms>"

    @property
    def is_running(self):
        return self.work.is_open and not self.process.is_frozen

    @property
    def is_over_limit(self):
        return self._is_stopped and self._world.now_ms - self._progress_ms >= self.limit_ms

    @property
    def hangs(self):
        return self.kind in ("hung", "hung in a step", "stubborn", "observed")

    @property
    def may_be_judged(self):
        return bool(self.stalls) or self.is_over_limit

    def act(self):
        now_ms = self._world.now_ms
        if not self.work.is_open:
            return
        if self.work.is_told_to_stop:
            if self.told_at_ms is None:
                assert self.is_over_limit, f"{self} kept its limit, and was aborted."
                assert self.kind != "observed", f"{self} was aborted."
                self.told_at_ms = now_ms
            if now_ms - self.told_at_ms >= self._resists_ms:
                self.leave()
        elif not self._is_stopped:
            self._work_on(now_ms)
        elif self.kind == "slow" and now_ms - self._progress_ms >= self._resumes_after_ms:
            self.stalls += self.is_over_limit
            self._is_stopped, self._stops_at_ms = False, now_ms + 500
            self._progress()

    def _work_on(self, now_ms):
        if now_ms < self._stops_at_ms:
            # As late as it safely can, so that leases come close to running out.
            if now_ms - self._progress_ms >= self.limit_ms - _MARGIN_MS:
                self._progress()
        elif self.kind == "brief":
            self.leave()
        else:
            self._progress()
            self._is_stopped = True
            self._stop()

    def _stop(self):
        if self.kind == "hung in a step":
            self.work.enter(lambda session: session.step("call", timeout=self.limit_ms / 1000))

    def _progress(self):
        self._progress_ms = self._world.now_ms
        self.work.touch()

    def leave(self):
        self.stalls += self.is_over_limit
        self.work.leave()


class Knot(Actor):
    """One of two sessions that come to wait for each other, until either ends."""

    other = None

    @classmethod
    def pair(cls, simulation, name, *processes):
        pair = [cls(simulation, each, f"{name}-{i}", "knot") for i, each in enumerate(processes)]
        pair[0].other, pair[1].other = pair[1], pair[0]
        return pair

    @property
    def is_over_limit(self):
        return self._is_stopped and self.other._is_stopped

    def act(self):
        if self._is_stopped and not self.other.work.is_open and not self.work.is_told_to_stop:
            self.leave()
        super().act()

    def _stop(self):
        self.work.enter(lambda session: session.waiting("reply", on=self.other.name))
