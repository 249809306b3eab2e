"""Very many sessions, and very many holders, each beside a tenth of itself on its own servers."""

import heapq
import os
import time
from collections import deque
from contextlib import ExitStack

from agents_sdk._keeper.settings import BEATS_A_LEASE
from benchmarks.holders import SimulatedHolder, Wires
from benchmarks.measures.lateness import probe
from benchmarks.options import LIMIT_SECONDS
from benchmarks.processes import resident_bytes, wait_for
from benchmarks.stack import running_stack
from benchmarks.worker import say

_BEAT_SECONDS = LIMIT_SECONDS / BEATS_A_LEASE
_CONNECTIONS = 50
_SAMPLES = 60


def measure(options):
    many, few = options.pick((100, 10_000), (10, 100)), options.pick((10_000, 1), (100, 1))
    shapes = {
        "sessions": many,
        "sessions_tenth": (many[0] // 10, many[1]),
        "holders": few,
        "holders_tenth": (few[0] // 10, few[1]),
    }
    groups = [{name: shape} for name, shape in shapes.items()] if options.apart else [shapes]
    return {name: each for group in groups for name, each in _together(group, options).items()}


def _together(shapes, options):
    seconds = options.pick(300, 4)
    with ExitStack() as exits:
        stacks = {name: exits.enter_context(running_stack()) for name in shapes}
        fleets = {name: _Fleet(stacks[name], *shapes[name], options.pick(50, 1)) for name in shapes}
        for fleet in fleets.values():
            fleet.wait_until_full()
        for fleet in fleets.values():
            fleet.begin()
        began = time.monotonic()
        for number in range(1, _SAMPLES + 1):
            time.sleep(max(began + seconds * number / _SAMPLES - time.monotonic(), 0))
            for fleet in fleets.values():
                fleet.sample()
        results = {name: fleet.figures() for name, fleet in fleets.items()}
        # Real stalls, which also show that a daemon with no false verdict was not merely asleep.
        for name, stack in stacks.items():
            results[name]["lateness"] = probe(stack, options.pick(200, 5))["subscriber"]
            results[name]["false_verdicts"] = len(stack.arrivals("deadlock_detected", "fleet"))
        return results


class _Fleet:
    def __init__(self, stack, holders, each, ramp):
        self._stack, self._holders, self._sessions = stack, holders, holders * each
        self._worker = stack.start(keep_beating, holders=holders, each=each, ramp=ramp)
        self._daemon_bytes, self._scripts = [], {}

    def wait_until_full(self):
        stack = self._stack
        wait_for(lambda: stack.live_sessions() == self._sessions, "the fleet", self._worker)

    def begin(self):
        self._stack.longest_scripts()
        self._worker.lines.clear()
        self._meter = self._stack.cpu_meter(simulator=self._worker.pid)
        self._began = time.monotonic()

    def sample(self):
        wait_for(lambda: not self._worker.has_ended, "the time was up", self._worker)
        self._daemon_bytes.append(resident_bytes(self._stack.daemon.pid))
        for name, seconds in self._stack.longest_scripts().items():
            self._scripts[name] = max(seconds, self._scripts.get(name, 0))

    def figures(self):
        return {
            "holders": self._holders,
            "sessions": self._sessions,
            "still_live": self._stack.live_sessions(),
            "seconds": time.monotonic() - self._began,
            "cores": self._meter.cores(),
            "redis_bytes": self._stack.redis_bytes()["allocated"],
            "daemon_bytes": self._daemon_bytes,
            "scripts": self._scripts,
            "latest_beat": max((float(line) for _, line in self._worker.lines), default=None),
        }


def keep_beating(holders, each, ramp):
    """Says once a second how far behind its time the latest beat was."""
    wires, began = Wires(_CONNECTIONS), time.monotonic()
    # A holder is made when its first beat is due.
    waiting = [(began + ramp * number / holders, number, None) for number in range(holders)]
    sending, latest, say_at = deque(), 0.0, began
    while True:
        now = time.monotonic()
        while waiting and waiting[0][0] <= now and len(sending) < _CONNECTIONS:
            due, number, holder = heapq.heappop(waiting)
            if holder is None:
                ids = [os.urandom(8).hex() for _ in range(each)]
                holder = SimulatedHolder("fleet", ids, LIMIT_SECONDS)
            holder.beat()
            sending.append((due, number, holder))
            latest = max(latest, now - due)
        wires.send_next_chunks([holder for _, _, holder in sending])
        for _ in range(len(sending)):
            due, number, holder = sending.popleft()
            if holder.outbox.chunks:
                sending.append((due, number, holder))
            else:
                heapq.heappush(waiting, (due + _BEAT_SECONDS, number, holder))
        if now >= say_at:
            say(latest)
            latest, say_at = 0.0, now + 1
        if not sending and (pause := waiting[0][0] - time.monotonic()) > 0:
            time.sleep(pause)
