"""The wait graph, against a model that simply lets everyone finish who can."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agents_sdk.wire.judging.wait_graph import Edge, Hold, Node, find_deadlocks

RUNS, SESSIONS, LOCKS = "012345", "abcd", "xyz"


@st.composite
def worlds(draw):
    slots = {lock: draw(st.sampled_from([1, 1, 2, None])) for lock in LOCKS}
    session_of = {run: draw(st.sampled_from(SESSIONS)) for run in RUNS[: draw(st.integers(1, 6))]}
    any_run = st.sampled_from(list(session_of))
    holders = {
        lock: draw(st.lists(any_run, min_size=1, max_size=slots[lock] or 2)) for lock in LOCKS
    }
    edges = st.one_of(
        st.sampled_from(SESSIONS).map(lambda id: Edge("w", session=id)),
        st.sampled_from(LOCKS).map(lambda lock: Edge("w", lock=lock, slots=slots[lock])),
        any_run.map(lambda run: Edge("w", run=run)),
    )
    nodes = []
    for order, run in enumerate(draw(st.permutations(list(session_of)))):
        if waits := draw(st.lists(edges, min_size=draw(st.sampled_from([0, 1, 1, 1])), max_size=2)):
            holds = [Hold(k, slots[k]) for k in LOCKS for each in holders[k] if each == run]
            nodes.append(Node(run, session_of[run], order, tuple(waits), tuple(holds)))
    live = {id: [run for run in session_of if session_of[run] == id] for id in SESSIONS}
    return nodes, live, holders


def awaited(edge, live, holders):
    """The runs that could end this wait. None is someone unknown, who may."""
    if edge.session is not None:
        return live[edge.session] or [None]
    if edge.lock is not None:
        has_other_slots = edge.slots is None or edge.slots > len(holders[edge.lock])
        return [None] if has_other_slots else holders[edge.lock]
    return [edge.run]


def model(nodes, live, holders):
    out = {n.run_id: {r for e in n.edges for r in awaited(e, live, holders)} for n in nodes}
    stuck = set(out)
    while freed := {run for run in stuck if not out[run] <= stuck}:
        stuck -= freed
    reach = {run: set(out[run]) for run in stuck}
    for _ in RUNS:
        for run in stuck:
            reach[run] |= {far for near in reach[run] for far in out[near]}
    return {
        frozenset(reach[run]) for run in stuck if all(run in reach[each] for each in reach[run])
    }


@settings(max_examples=600)
@given(worlds())
def test_knots_match_the_model(world):
    nodes, live, holders = world
    deadlocks = find_deadlocks(nodes, live)
    assert {frozenset(n.run_id for n in deadlock.members) for deadlock in deadlocks} == model(
        *world
    )
    for deadlock in deadlocks:
        waiters = [
            n for n in deadlock.members if all(e.run is None for e in n.edges)
        ] or deadlock.members
        assert deadlock.victim is max(waiters, key=lambda node: node.order)
        assert deadlock.cycle[0][0] is deadlock.victim is deadlock.cycle[-1][2]
        for index, (waiter, edge, other) in enumerate(deadlock.cycle):
            assert edge in waiter.edges and other.run_id in awaited(edge, live, holders)
            assert waiter is deadlock.cycle[index - 1][2]


def test_a_ring_of_twenty_thousand_is_one_knot():
    size = 20_000
    nodes = [
        Node(str(n), str(n), n, (Edge("w", session=str((n + 1) % size)),)) for n in range(size)
    ]
    (deadlock,) = find_deadlocks(nodes, {str(n): [str(n)] for n in range(size)})
    assert (deadlock.victim.run_id, len(deadlock.cycle)) == (str(size - 1), size)
