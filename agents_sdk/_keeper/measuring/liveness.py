"""Finds the trouble that only a restart of the process can cure."""

import asyncio
import threading
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._keeper.measuring.loop_watches import LoopWatches
from agents_sdk._keeper.settings import Settings
from agents_sdk.wire.vitals import Vitals

_LOOK_SECONDS_MAX = 1.0
_LOOKS_A_LEASE = 5

Loop = asyncio.AbstractEventLoop


@dataclass
class _Ping:
    is_answered: bool = False
    missed: int = 0
    """Counted in looks, so that a freeze of the whole process is not held against a loop."""

    def answer(self) -> None:
        self.is_answered = True


class Liveness:
    """Goes on pinging a loop after its sessions have ended, since it may die between two."""

    def __init__(self, settings: Settings, leases: Mapping[int, Lease], loops: LoopWatches) -> None:
        self._settings = settings
        self._leases = leases
        self._loops = loops
        self._pings: WeakKeyDictionary[Loop, _Ping] = WeakKeyDictionary()
        self._every = min(settings.silence_limit / _LOOKS_A_LEASE, _LOOK_SECONDS_MAX)
        self._look_at = self._unanswered_for = 0.0

    def vitals(self, leaked: Mapping[int, int]) -> Vitals:
        """From any thread. `leaked` counts the threads of each run whose abort has failed."""
        main, seconds = threading.main_thread().ident, self._unanswered_for
        failed = (lease.run for number in leaked if (lease := self._leases.get(number)))
        return Vitals(
            self._settings.service,
            seconds if seconds >= self._settings.silence_limit else 0,
            sum(leaked.values()),
            any(r.is_in_block and r.block.thread == main and not r.block.loop for r in failed),
        )

    def look(self, now: float) -> None:
        if now >= self._look_at:
            self._look_at = now + self._every
            missed = [self._missed_by(*each) for each in list(self._loops.threads.items())]
            self._unanswered_for = max(missed, default=0) * self._every

    def _missed_by(self, loop: Loop, thread: int) -> int:
        ping = self._pings.setdefault(loop, _Ping(is_answered=True))
        if ping.is_answered and loop.is_running():
            ping = self._pings[loop] = _Ping()
            with suppress(RuntimeError):  # It has just been closed.
                loop.call_soon_threadsafe(ping.answer, context=Context())
        else:
            ping.missed = 0 if self._is_excused(loop, thread) else ping.missed + 1
        return ping.missed

    def _is_excused(self, loop: Loop, thread: int) -> bool:
        """A session may block its loop within its limits, and a loop may stop if nobody waits."""
        leases = self._leases.values()
        if not loop.is_running():
            if not self._loops.has_runs(loop):
                return True
            return not any(each.run.block.loop is loop and _is_stuck(each) for each in leases)
        blockers = [each for each in leases if _blocks(each, loop, thread)]
        return bool(blockers) and not any(map(_is_stuck, blockers))


def _blocks(lease: Lease, loop: Loop, thread: int) -> bool:
    if lease.loop is not None:
        return lease.loop.loop is loop and lease.loop.is_blocked_by(lease.run)
    return lease.run.block.thread == thread and lease.run.role != "loop blocker"


def _is_stuck(lease: Lease) -> bool:
    return bool(lease.overdue or lease.run.stop)
