"""Finds deadlocks among waiting runs.

Only runs that do nothing but wait are nodes. Whoever is not among them may be running, or may not
have started, so absence is never evidence.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Edge:
    """One wait: for every run of a session, for a lock, or for one run.

    That run is a child, or the one that blocks the waiter's event loop.
    """

    what: str
    session: str | None = None
    lock: str | None = None
    slots: int | None = None
    run: str | None = None
    since_ms: int | None = None


@dataclass(frozen=True)
class Hold:
    lock: str
    slots: int | None = None


@dataclass(frozen=True)
class Node:
    run_id: str
    session_id: str
    order: int
    """Rises with the time at which its waits were registered."""
    edges: tuple[Edge, ...]
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True)
class Deadlock:
    """Runs that wait only for each other. Aborting any one of them frees the rest."""

    victim: Node
    members: tuple[Node, ...]
    cycle: tuple[tuple[Node, Edge, Node], ...]
    """A shortest cycle from the victim, as (waiter, its wait, the run that it waits for)."""


_Vertex = tuple[str, str]
"""A run, a session or a lock. Locks as vertices keep the graph linear when many wait for one."""


def _target(edge: Edge) -> _Vertex:
    if edge.lock is not None:
        return "lock", edge.lock
    return ("session", edge.session) if edge.session is not None else ("run", edge.run or "")


def find_deadlocks(
    nodes: Collection[Node], live_runs: Mapping[str, Collection[str]]
) -> list[Deadlock]:
    """`live_runs` gives every live run of each session that is waited for, running ones too."""
    graph = _graph(nodes, live_runs)
    by_id = {node.run_id: node for node in nodes}
    deadlocks = []
    for component in _components(graph):
        # A vertex with no edges may be running, so a component that reaches one is not deadlocked.
        if all(graph.get(v) and component.issuperset(graph[v]) for v in component):
            members = sorted(
                (by_id[id] for kind, id in component if kind == "run"), key=_victim_rank
            )
            deadlocks.append(
                Deadlock(members[-1], tuple(members), _shortest_cycle(members[-1], graph, by_id))
            )
    return deadlocks


def _victim_rank(node: Node) -> tuple[bool, int]:
    # The highest is the victim: the last to wait, but not one that waits for a run. Aborting a
    # parent would abort its child too, and a run on a blocked loop cannot be aborted.
    return all(edge.run is None for edge in node.edges), node.order


def _graph(
    nodes: Collection[Node], live_runs: Mapping[str, Collection[str]]
) -> dict[_Vertex, list[_Vertex]]:
    graph = {("run", node.run_id): [_target(edge) for edge in node.edges] for node in nodes}
    holders: dict[str, list[_Vertex]] = defaultdict(list)
    sizes: dict[str, set[int | None]] = defaultdict(set)
    for node in nodes:
        for hold in node.holds:
            holders[hold.lock].append(("run", node.run_id))
            sizes[hold.lock].add(hold.slots)
        for edge in node.edges:
            if edge.lock is not None:
                sizes[edge.lock].add(edge.slots)
            elif edge.session is not None and ("session", edge.session) not in graph:
                runs = live_runs.get(edge.session, ())
                graph["session", edge.session] = [("run", run_id) for run_id in runs]
    for lock, held_by in holders.items():
        # If these runs hold fewer than all slots, someone who is running has one and will release
        # it.
        if all(size is not None and size <= len(held_by) for size in sizes[lock]):
            graph["lock", lock] = held_by
    return graph


def _components(graph: Mapping[_Vertex, list[_Vertex]]) -> Iterator[set[_Vertex]]:
    """Tarjan's strongly connected components, without recursion: a chain may be very long."""
    index: dict[_Vertex, int] = {}
    low: dict[_Vertex, int] = {}
    open_vertices: list[_Vertex] = []
    for start in graph:
        if start in index:
            continue
        path = [(start, iter(graph[start]), len(open_vertices))]
        index[start] = low[start] = len(index)
        open_vertices.append(start)
        while path:
            vertex, successors, position = path[-1]
            for successor in successors:
                if successor not in index:
                    path.append((successor, iter(graph.get(successor, ())), len(open_vertices)))
                    index[successor] = low[successor] = len(index)
                    open_vertices.append(successor)
                    break
                if successor in low:
                    low[vertex] = min(low[vertex], index[successor])
            else:
                path.pop()
                if path:
                    low[path[-1][0]] = min(low[path[-1][0]], low[vertex])
                if low[vertex] == index[vertex]:
                    component = set(open_vertices[position:])
                    del open_vertices[position:]
                    for member in component:
                        del low[member]
                    yield component


def _shortest_cycle(
    victim: Node, graph: Mapping[_Vertex, list[_Vertex]], by_id: Mapping[str, Node]
) -> tuple[tuple[Node, Edge, Node], ...]:
    reached_by: dict[str, tuple[Node, Edge, Node]] = {}
    crossed: set[_Vertex] = set()
    queue = [victim]
    for node in queue:
        for edge in node.edges:
            if (target := _target(edge)) in crossed:
                continue
            crossed.add(target)
            for _, run_id in [target] if target[0] == "run" else graph[target]:
                if run_id not in reached_by:
                    reached_by[run_id] = node, edge, by_id[run_id]
                    queue.append(by_id[run_id])
    way = [reached_by[victim.run_id]]
    while way[-1][0] is not victim:
        way.append(reached_by[way[-1][0].run_id])
    return tuple(reversed(way))
