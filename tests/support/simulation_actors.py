"""The simulation's sessions. Each keeps its own account of when it broke its limit."""

import math

import pytest

from agents_sdk import StepStalled
from agents_sdk._abort import attempt_exit
from agents_sdk._model.owner import new_work
from agents_sdk._model.work import Job
from agents_sdk._session.steps import Step
from support.world_agents import Work

# Two of the longest steps: the least limit that an actor which acts at every step can keep.
_MARGIN_MS = 400


class Actor:
    KINDS = ("healthy", "brief", "slow", "hung", "hung in a step", "stubborn", "observed")

    def __init__(self, simulation, process, name, kind, **options):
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
        self.saved = 0
        is_observed = kind == "observed"
        self.work = Work(process, name, idle=self.limit_ms / 1000, observe=is_observed, **options)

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
        return self.kind in ("hung", "hung in a step", "stubborn", "observed", "retrying")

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


class Retrier(Actor):
    """Its step starts a job and hangs, again and again. The job takes its time to stop.

    One thread plays every part, so the step's exit is taken in halves, and does not block between.
    """

    RECOVER = 2

    def __init__(self, simulation, process, name):
        super().__init__(simulation, process, name, "retrying", recover=self.RECOVER)
        self._random = simulation.random
        self._step = self._job = self._stopped = None
        self._job_ends_ms = math.inf

    def _stop(self):
        assert self._job is None or self._job.is_over(), f"{self}'s retry overlaps its last try."
        self._step = self.work.do(lambda session: session.step("try").__enter__())
        self._job = self.work.do(lambda _: new_work(Job))
        self._job.record()

    def act(self):
        now_ms = self._world.now_ms
        if self.work.is_open and not self.work.is_told_to_stop and self._step is not None:
            if self._stopped is None and self._step.attempt and self._step.attempt.stop:
                assert self.is_over_limit, f"{self} kept its limit, and its step was stopped."
                self._stopped = self._step._close(None)
                self._job_ends_ms = now_ms + self._random.choice([0, 200, 600, 1_200])
            elif self._stopped and self._stopped[1].settled.done():
                self.work.do(lambda _: self._try_again())
        if now_ms >= self._job_ends_ms:
            self._job_ends_ms = math.inf
            self._job.end()
        super().act()

    def _try_again(self):
        with pytest.raises(StepStalled):
            attempt_exit.leave(*self._stopped, None)
        assert self._job.is_over(), f"{self} went on while its job still ran."
        Step.__exit__(self._step, StepStalled, None, None)
        self.stalls, self.saved = self.stalls + 1, self.saved + 1
        assert self.saved <= self.RECOVER
        self._progress_ms, self._is_stopped = self._world.now_ms, False
        self._step = self._stopped = None

    def leave(self):
        if self._step is not None:
            self._step._close(None)
            self._job.end()
        super().leave()

    @property
    def was_stopped(self):
        return self.saved + bool(self._stopped and self._job.is_over())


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
