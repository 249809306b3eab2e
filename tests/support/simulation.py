"""A seeded timeline of faults, through which the real keepers, scripts and judge are driven."""

import random
from collections import Counter
from unittest import mock

import redis

from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._keeper.obeying import recovery
from agents_sdk._runtime import processes
from agents_sdk.wire.judging.policy import Policy
from support.simulation_actors import Actor, Knot, Retrier
from support.simulation_promises import Promises
from support.world_agents import Process

STEP_MS = 100
FAULTY_STEPS = 90
LATE_MS_MAX = 400


class Network:
    """One part's link to Redis. Messages are lost, repeated and late, and others slip between."""

    def __init__(self, simulation, before=lambda: None):
        self._simulation = simulation
        self._before = before
        self.cut_until_ms = 0

    def __call__(self, call):
        simulation = self._simulation
        if not simulation.is_faulty:
            return call()
        if simulation.world.now_ms < max(self.cut_until_ms, simulation.redis_back_at_ms):
            raise redis.ConnectionError
        self._before()
        if simulation.random.random() >= simulation.loss:
            return call()
        fate = simulation.choose("request lost", "reply lost", "late", "repeated")
        if fate in ("late", "repeated"):
            at_ms = simulation.world.now_ms + simulation.random.randrange(LATE_MS_MAX)
            simulation.late.append((at_ms, call))
        result = call() if fate in ("reply lost", "repeated") else None
        if fate != "repeated":
            raise redis.ConnectionError
        return result


class Simulation:
    def __init__(self, world, seed, enforce_offline=False):
        self.world = world
        self._enforce_offline = enforce_offline
        self.random = random.Random(seed)
        self.counts = Counter()
        self.is_faulty = True
        self.loss = self.random.choice([0, 0.05, 0.15, 0.4])
        self.late = []
        self.redis_back_at_ms = 0
        self.actors = []
        self.dead = set()
        self.promises = Promises(self)
        self._paused_until_ms = {}
        self._dumps = []
        self._may_forget = self.random.random() < 0.5
        world.policy = Policy(aborts_per_second=self.random.choice([None, None, 2.0]))

    def choose(self, *faults, weights=None):
        (fault,) = self.random.choices(faults, weights)
        self.counts[fault] += 1
        return fault

    def run(self):
        # The keeper has sets of leases, whose order must not depend on where they lie in memory.
        in_order = mock.patch.object(Lease, "__hash__", lambda lease: lease.run.number)
        # No actor's step has a frame of its own on the one thread.
        has_frame = mock.patch.object(
            recovery, "_is_running", lambda attempt, _: not attempt.closed
        )
        # A snapshot would list the test's own Redis, whose state changes its size.
        no_children = mock.patch.object(processes, "descendants", lambda _: [])
        with in_order, has_frame, no_children:
            self._run()

    def _run(self):
        for _ in range(2):
            self._start_process()
            self._start_daemon()
        for _ in range(FAULTY_STEPS):
            if self.random.random() < 0.2:
                self._start_work()
            if self.random.random() < 0.12:
                self._strike()
            self._step(self.random.choice([7, 50, STEP_MS, STEP_MS, 2 * STEP_MS]))
        self._heal()
        self._step_until(self.promises.unanswered_hangs, 15_000)
        self._close_down()
        self._step_until(self.promises.loose_ends, 15_000)
        self.promises.check_the_record()

    def _step_until(self, wrongs, patience_ms):
        until_ms = self.world.now_ms + patience_ms
        while found := wrongs():
            assert self.world.now_ms < until_ms, found
            self._step(2 * STEP_MS)

    def _step(self, elapsed_ms):
        world = self.world
        world.now_ms += elapsed_ms
        for part, until_ms in list(self._paused_until_ms.items()):
            if until_ms <= world.now_ms:
                del self._paused_until_ms[part]
        for process in world.processes:
            process.is_frozen = process in self.dead or process in self._paused_until_ms
        arrivals = [call for at_ms, call in self.late if at_ms <= world.now_ms]
        self.late = [each for each in self.late if each[0] > world.now_ms]
        jobs = [
            *arrivals,
            *(actor.act for actor in self.actors if actor.is_running),
            *(process.step for process in self._running()),
            *(p.answer_bell for p in self._running() if self.random.random() < 0.3),
            *(each.step for each in world.daemons if each not in self._paused_until_ms),
        ]
        self.random.shuffle(jobs)
        for job in jobs:
            job()
        self.promises.check()

    def _running(self):
        return [process for process in self.world.processes if not process.is_frozen]

    def _slip_in(self):
        """Between two of a daemon's calls, a session may move on and its process beat."""
        if self.random.random() < 0.2 and (running := self._running()):
            process = self.random.choice(running)
            for actor in self.actors:
                if actor.process is process and actor.is_running:
                    actor.act()
            process.step()

    def _start_process(self):
        lease = self.random.choice([0.5, 0.5, 1.0])
        process = self.world.process(lease, grace=0.8, enforce_offline=self._enforce_offline)
        process.link, process.piece_bytes = Network(self), 700
        process.chunks_at_once = 1 + 3 * (len(self.world.processes) % 2)

        def deliver(text):
            return self.promises.note_beat(process, text, Process.deliver)

        process.deliver = deliver

    def _start_daemon(self):
        daemon = self.world.daemon()
        daemon.link = Network(self, self._slip_in)

    def _start_work(self):
        if not (running := self._running()):
            return
        first, second = self.random.choice(running), self.random.choice(running)
        name = f"s{len(self.actors)}"
        kind = self.choose(*Actor.KINDS, "knot", "retrying")
        if kind == "knot":
            self.actors += Knot.pair(self, name, first, second)
        elif kind == "retrying":
            self.actors.append(Retrier(self, first, name))
        else:
            self.actors.append(Actor(self, first, name, kind))

    def _strike(self):
        world, pick = self.world, self.random.choice
        until_ms = world.now_ms + pick([300, 700, 1_500, 3_000, 7_000])
        process = pick([each for each in world.processes if each not in self.dead])
        daemon = pick(world.daemons)
        fault = self.choose(
            *("process frozen", "process cut off", "process killed", "redis away", "redis forgets"),
            *("daemon paused", "daemon cut off", "daemon killed"),
            weights=[2, 3, 1, 1, 3 * self._may_forget, 1, 1, 2],
        )
        if fault == "process frozen":
            self._paused_until_ms[process] = until_ms
            process.is_frozen = True
        elif fault == "process cut off":
            process.link.cut_until_ms = until_ms
        elif fault == "process killed":
            self.dead.add(process)
            process.kill()
            self._start_process()
        elif fault == "redis away":
            self.redis_back_at_ms = until_ms
        elif fault == "redis forgets":
            self.promises.note_loss()
            self.late = []  # The connections went with the server.
            world.restart_redis(pick([None, *self._dumps[-3:]]))
        elif fault == "daemon paused":
            self._paused_until_ms[daemon] = until_ms
        elif fault == "daemon cut off":
            daemon.link.cut_until_ms = until_ms
        else:
            daemon.kill()
            self._start_daemon()
        if self._may_forget:
            self._dumps.append(world.dump())

    def _heal(self):
        self.is_faulty = False
        self._paused_until_ms.clear()
        self._step(STEP_MS)

    def _close_down(self):
        """What still runs ends cleanly, and each process exits once Redis has heard that."""
        for actor in self.actors:
            if actor.is_running:
                actor.leave()
        self._step_until(
            lambda: [
                p for p in self._running() if p.holder.runs or p.keeper.outbox.is_worth_flushing
            ],
            2_000,
        )
        self.promises.note_clean_exits(self._running())
        self.dead.update(self.world.processes)
