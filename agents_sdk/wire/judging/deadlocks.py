"""Reads the runs' waits, and gives the verdict on a deadlock among them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agents_sdk.wire import derived_id
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.judge import Verdict
from agents_sdk.wire.judging.records import Cause, Run
from agents_sdk.wire.judging.wait_graph import Deadlock, Edge, Hold, Node, find_deadlocks

CONFIRM_MS = 1_000
"""How long a cycle must stand unchanged before it counts."""
_SUMMARY_LINES_MAX = 20


@dataclass(frozen=True)
class Entry:
    """One run's waits and held locks, as its holder stored them."""

    node: Node
    digest: str
    condition: str | None
    """Set only if the run does nothing but wait."""
    progress_at_ms: int | None
    stuck_at: str | None
    stuck_file: str | None

    @classmethod
    def parse(cls, run_id: bytes, raw: bytes) -> "Entry":
        order, _, text = raw.partition(b" ")
        facts = records.decode(text)
        edges = tuple(
            Edge(
                records.required(edge, "what", str),
                records.optional(edge, "session", str),
                records.optional(edge, "lock", str),
                records.optional(edge, "slots", int),
                records.optional(edge, "run", str),
                records.optional(edge, "since", int),
            )
            for edge in records.each(facts, "waits", dict)
        )
        holds = tuple(
            Hold(records.required(hold, "lock", str), records.optional(hold, "slots", int))
            for hold in records.each(facts, "holds", dict)
        )
        session_id, number = records.required(facts, "id", str), records.integer(order, "order")
        return cls(
            Node(run_id.decode(errors="replace"), session_id, number, edges, holds),
            records.digest(raw),
            records.optional(facts, "key", str),
            records.optional(facts, "progressAt", int),
            records.optional(facts, "stuckAt", str),
            records.optional(facts, "stuckFile", str),
        )


def deadlocks_among(
    entries: Mapping[str, Entry], live_runs: Mapping[str, Collection[str]]
) -> dict[str, Deadlock]:
    """Each is under a key that changes when any of its members' entries does."""
    nodes = [entry.node for entry in entries.values() if entry.condition is not None]
    return {
        derived_id(*(f"{n.run_id} {entries[n.run_id].digest}" for n in each.members)): each
        for each in find_deadlocks(nodes, live_runs)
    }


def judge_deadlock(deadlock: Deadlock, entries: Mapping[str, Entry], run: Run) -> Verdict:
    """`run` is the victim."""
    entry = entries[deadlock.victim.run_id]
    lines = [_describe(*link) for link in deadlock.cycle[:_SUMMARY_LINES_MAX]]
    if len(deadlock.cycle) > len(lines):
        lines.append(f"… and {len(deadlock.cycle) - len(lines)} more waits.")
    progress_at_ms = entry.progress_at_ms
    inactive_ms = None if progress_at_ms is None else max(run.holder.clock_ms - progress_at_ms, 0)
    cause = Cause(
        "wait_cycle",
        "\n".join(lines),
        deadlock.cycle[0][1].what,
        entry.stuck_at,
        inactive_ms,
        entry.stuck_file,
    )
    # A paused process stores the same waits again, which must not open a second incident.
    conditions = sorted(f"{n.run_id} {entries[n.run_id].condition}" for n in deadlock.members)
    cycle = tuple(waiter.session_id for waiter, _, _ in deadlock.cycle)
    return Verdict(run, derived_id(*conditions), cause, entry.condition, cycle)


def _describe(waiter: Node, edge: Edge, other: Node) -> str:
    if edge.run is not None:
        return f"{waiter.session_id!r} waits for {edge.what} {other.session_id!r}."
    link = "held by" if edge.lock is not None else "from"
    return f"{waiter.session_id!r} waits for {edge.what!r}, {link} {other.session_id!r}."
