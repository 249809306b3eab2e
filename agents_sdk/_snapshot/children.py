"""The part of a snapshot that lists the process's children, the run's own first."""

from functools import partial

from agents_sdk._inspect.census import Census
from agents_sdk._model.run import Run
from agents_sdk._model.work import Child, work_of
from agents_sdk._runtime import processes
from agents_sdk._snapshot.commands import agent_index, without_prompts
from agents_sdk._snapshot.masking import shown
from agents_sdk.wire import Json

_CHILDREN_MAX = 100


def children_part(run: Run, census: Census, cuts: dict[str, int]) -> list[Json]:
    """Shared, so the caller must not change it."""
    own = set()
    for each in work_of(run):
        if isinstance(each, Child) and not each.is_over():
            own.add(each.pid)
    if own:
        listed, count = _listed(census, own)
    else:
        listed, count = census.once_a_turn("children", partial(_listed, census, own))
    if count > len(listed):
        cuts["children"] = count - len(listed)
    return listed


def _listed(census: Census, own: set[int | None]) -> tuple[list[Json], int]:
    found = census.children.get()
    own = own | {each.pid for each in processes.below(filter(None, own), found)}
    children = sorted(found, key=lambda each: each.pid not in own)[:_CHILDREN_MAX]
    commands = {each.pid: processes.command_of(each.pid) for each in children}
    agents = [pid for pid, words in commands.items() if agent_index(words) is not None]
    for pid in {*agents, *(each.pid for each in processes.below(agents, children))}:
        commands[pid] = list(without_prompts(commands[pid]))
    return [_child(each, each.pid in own, commands[each.pid]) for each in children], len(found)


def _child(child: processes.Process, is_own: bool, command: list[str]) -> Json:
    waits_in = processes.read_proc(f"{child.pid}/wchan")
    return {
        "pid": child.pid,
        "parentPid": child.parent,
        "own": is_own,
        "state": child.state,
        "waitsIn": waits_in if waits_in not in ("", "0") else None,
        "command": shown(" ".join(command), 512),
    }
