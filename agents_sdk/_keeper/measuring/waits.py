"""A run's edges in the wait graph: what it waits for, and the locks that it cannot give back."""

import asyncio
import math
from collections.abc import Mapping

from agents_sdk._inspect.census import Census, stuck_at
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._keeper.measuring.limits import floor_ms, leaves_of
from agents_sdk._keeper.measuring.pauses import Freezes
from agents_sdk._model.limits import Hold, LockFacts
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import Strand
from agents_sdk._runtime.frames import module_of
from agents_sdk._snapshot.masking import shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk.wire import Json, derived_id, encode

EDGES_MAX = 1_000
# Most waits are over sooner than this, and never reach Redis.
_SETTLE_SECONDS = 0.1


class Waits:
    def __init__(
        self, leases: Mapping[int, Lease], outbox: Outbox, freezes: Freezes, census: Census
    ) -> None:
        self._leases = leases
        self._outbox = outbox
        self._freezes = freezes
        self._census = census
        self.filed: set[Lease] = set()
        self.watched: set[Lease] = set()
        """Those whose entry depends on whether their loop or process is paused."""
        self._blockers: dict[Lease, Lease] = {}
        """For a run whose event loop is blocked by a wait for that very run: whose wait it is."""

    def review(self, lease: Lease, now: float) -> float:
        """Returns when to look again. Progress asks for that by itself, through `attention`."""
        run = lease.run
        if not run.limits.is_in_graph:
            return math.inf
        settled_at = run.progress_at() + _SETTLE_SECONDS
        if run.stop is None and settled_at <= now:
            run.await_progress()
            settled_at = run.progress_at() + _SETTLE_SECONDS
        scopes = list(run.scopes)
        edges = [each for each in scopes if each.run is run and (each.on or each.lock)]
        leaves = leaves_of(run, scopes)
        waits = [leaf for leaf in leaves if self._is_edge(leaf, run)]
        others = [leaf for leaf in leaves if not self._is_edge(leaf, run)]
        blocking = self._blocking_waits(lease, waits)
        if self._is_held_on_loop(blocking, lease):
            waits, others = blocking, []  # Whatever else it does, its loop will never turn again.
        # Other leaves may be no more than the steps in which it awaits a child.
        could_stick = run.stop is None and (not others or any(w.run is not run for w in waits))
        is_watched = could_stick or (run.stop is None and waits and lease.loop)
        (self.watched.add if is_watched else self.watched.discard)(lease)

        was_stuck, entry = lease.cycle_key, None
        lease.cycle_key = None
        if could_stick and settled_at <= now and len(leaves) <= EDGES_MAX:
            entry = self._stuck_entry(lease, waits, others, blocks_loop=bool(blocking))
        if entry is None and run.stop is None:
            on = [each for each in edges if each.on][:EDGES_MAX]
            # It is not deadlocked, but may still be waiting for a session that has ended.
            old = [_edge(each, run) for each in on if now - each.began >= _SETTLE_SECONDS]
            entry = {"id": run.options.id, "waits": old} if old else None
        self._note_bystanders(lease, self._bystanders(lease, blocking) if lease.cycle_key else [])
        if lease.cycle_key is None and run.stop is None and lease in self._blockers:
            entry = self._bystanders_entry(lease, self._blockers[lease].run)
        self._file(lease, encode(entry) if entry else None)
        if was_stuck != lease.cycle_key and run.parent is not None:
            run.parent.mark_urgent()
        return settled_at if settled_at > now and (edges or could_stick) else math.inf

    def forget(self, lease: Lease) -> None:
        self.filed.discard(lease)
        self.watched.discard(lease)
        self._blockers.pop(lease, None)
        if self._blockers:
            self._note_bystanders(lease, [])

    def _file(self, lease: Lease, waits: str | None) -> None:
        if waits != lease.waits:
            lease.waits = waits
            self._outbox.file_waits(lease.run.number, waits)
            (self.filed.add if waits else self.filed.discard)(lease)

    def _is_edge(self, leaf: Scope, run: Run) -> bool:
        if leaf.run is run:
            return leaf.on is not None or leaf.lock is not None
        child = self._leases.get(leaf.run.number)
        return child is not None and child.cycle_key is not None

    def _stuck_entry(
        self, lease: Lease, leaves: list[Scope], others: list[Scope], blocks_loop: bool
    ) -> Json | None:
        run, loop = lease.run, lease.loop
        # While someone else holds the loop, the reply may be waiting in its queue.
        if not leaves or (loop and loop.blocked() and not loop.is_blocked_by(run)):
            return None
        workers = self._census.workers_of(run)
        held_up = _held_up({leaf.strand for leaf in leaves}, workers)
        # A parent that works on, while its child runs in the background, is not waiting for it.
        if run.root.strand not in held_up and any(leaf.run is not run for leaf in leaves):
            return None
        stopped = {frame for each in workers if each.strand in held_up for frame in each.frames}
        if not all(each.run is run and each.frame in stopped for each in others):
            return None
        if blocks_loop:
            held_up.update(hold.strand for hold in _holds_on_loop(run))
        # A lock is not stuck while its holder is another task that simply works on.
        holds = [hold for hold in list(run.limits.holds) if hold.strand in held_up]
        mark = derived_id(run.progress_at(), *(f"{id(leaf)} {leaf.began}" for leaf in leaves))
        lease.cycle_key = f"cycle:{mark}"
        first = next((leaf for leaf in leaves if leaf.run is run), run.root)
        place = stuck_at(run, first, workers)
        froze_until = self._freezes.last_end
        return {
            "id": run.options.id,
            "key": lease.cycle_key,
            "waits": [_edge(leaf, run) for leaf in leaves],
            "holds": _holds(holds, run),
            "progressAt": floor_ms(run.progress_at()),
            # After a pause the entry differs, so a cycle must stand its second anew.
            "pausedUntil": floor_ms(max(froze_until, loop.last_pause_end if loop else 0.0)),
            **place_fields(place),
        }

    def _blocking_waits(self, lease: Lease, leaves: list[Scope]) -> list[Scope]:
        """The wait that blocks the run's event loop, if one does."""
        run, loop = lease.run, lease.loop
        if not leaves or loop is None or not loop.is_blocked_by(run):
            return []
        task, thread = asyncio.current_task(loop.loop), self._census.thread(loop.thread)
        waits = [leaf for leaf in leaves if leaf.run is run and leaf.strand is task]
        return waits if thread is not None and _is_parked(thread) else []

    def _on_loop_of(self, lease: Lease) -> list[Lease]:
        return [each for each in self._leases.values() if each.loop is lease.loop]

    def _is_held_on_loop(self, waits: list[Scope], lease: Lease) -> bool:
        return bool(waits) and any(_holds_up(each.run, waits) for each in self._on_loop_of(lease))

    def _bystanders(self, lease: Lease, waits: list[Scope]) -> list[Lease]:
        """Those that these waits are for, while they block the very loop that those need."""
        if not waits:
            return []
        sessions = {each.on for each in waits}

        def is_awaited(other: Run) -> bool:
            if _holds_up(other, waits):
                return True
            # A thread of its own needs no loop to send the reply.
            return other.options.id in sessions and not any(
                isinstance(each.strand, int) for each in self._census.workers_of(other)
            )

        return [e for e in self._on_loop_of(lease) if e is not lease and is_awaited(e.run)]

    def _note_bystanders(self, blocker: Lease, bystanders: list[Lease]) -> None:
        before = {each for each, by in self._blockers.items() if by is blocker}
        for each in before.symmetric_difference(bystanders):
            if each in before:
                del self._blockers[each]
            else:
                self._blockers[each] = blocker
            each.run.limits.join_graph()
            each.run.mark_urgent()

    def _bystanders_entry(self, lease: Lease, blocker: Run) -> Json:
        run = lease.run
        lease.cycle_key = f"cycle:{derived_id(run.progress_at(), blocker.id)}"
        return {
            "id": run.options.id,
            "key": lease.cycle_key,
            "waits": [{"what": "its event loop, blocked by", "run": blocker.id}],
            "holds": _holds(_holds_on_loop(run), run),
        }


def _held_up(waiting: set[Strand | None], workers: list[Worker]) -> set[Strand | None]:
    """The waiting strands, and all those that cannot go on without one of them."""
    held_up, size = set(waiting), 0
    while size != len(held_up):
        size = len(held_up)
        for worker in workers:
            is_held = any if worker.needs_all else all
            if worker.awaits and is_held(each in held_up for each in worker.awaits):
                held_up.add(worker.strand)
    return held_up


def _is_parked(thread: Worker) -> bool:
    """Whether it blocks in the wait itself, and not in some work that it does meanwhile."""
    return module_of(thread.frames[-1]) == "threading" or any(
        frame.f_code.co_qualname == "Acquisition.__enter__" for frame in thread.frames
    )


def _holds_on_loop(run: Run) -> list[Hold]:
    return [
        hold
        for hold in list(run.limits.holds)
        if not isinstance(hold.strand, int) and hold.strand.get_loop() is run.block.loop
    ]


def _holds_up(run: Run, waits: list[Scope]) -> bool:
    locks = {each.lock.key for each in waits if each.lock}
    return any(hold.lock.key in locks for hold in _holds_on_loop(run))


def _holds(holds: list[Hold], run: Run) -> list[Json]:
    for hold in holds:
        hold.lock.count_bare_holders()
    return [_lock(hold.lock, run) for hold in holds[:EDGES_MAX]]


def _lock(lock: LockFacts, run: Run) -> Json:
    key = lock.key if lock.key.startswith("shared:") else f"{run.holder.id}:{lock.key}"
    return {"lock": derived_id(key), "slots": lock.slots}


def _edge(leaf: Scope, run: Run) -> Json:
    if leaf.run is not run:
        return {"what": "its child", "run": leaf.run.id}
    edge = {"what": shown_name(leaf.name or ""), "since": floor_ms(leaf.began)}
    return edge | (_lock(leaf.lock, run) if leaf.lock else {"session": leaf.on})
