"""Where a session stuck: the place that incidents are grouped by, and the code on that line."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from agents_sdk.wire import Json


class Place(NamedTuple):
    """Where a session stuck. Incidents in the same place are shown as one group."""

    name: str
    folder: str = ""
    """The folder of the file, which `name` leaves out."""

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name


def place_of(incident: Json) -> Place:
    if incident["stuckAt"]:
        return Place(incident["stuckAt"], folder_of(incident["stuckFile"]))
    if incident["reason"] == "process_silent":
        return Place(f"Process {incident['pid']} on {incident['host']}")
    step = f", in {incident['stagnantStep']}" if incident["stagnantStep"] else ""
    return Place(f"No known line{step}")


def common_providers(incidents: Iterable[tuple[Hashable, str | None, str | None]]) -> set[str]:
    """The hosts and models that explain incidents at several places, and so are one problem each.

    Each incident is given as its place, its peer and its model. A host that serves no model is left
    out if one of its places waits for more hosts than it has places, as a crawler's line does.
    """
    places, providers, of_models = defaultdict(set), defaultdict(set), set()
    for place, peer, model in incidents:
        if provider := peer or model:
            places[provider].add(place)
            providers[place].add(provider)
            if model:
                of_models.add(provider)
    return {
        provider
        for provider, its in places.items()
        if len(its) > 1
        and (provider in of_models or all(len(providers[p]) <= len(its) for p in its))
    }


def folder_of(file: str | None) -> str:
    return (file or "").replace("\\", "/").rpartition("/")[0]


def short_names(places: Iterable[Place]) -> dict[Place, str]:
    """Names each place with just enough of its folders to tell it from the others."""
    names: dict[Place, str] = {}
    left, depth = set(places), 0
    while left:
        tried = {each: _with_folders(each, depth) for each in left}
        counts = Counter(tried.values())
        names |= {p: name for p, name in tried.items() if counts[name] == 1 or name == str(p)}
        left, depth = left - names.keys(), depth + 1
    return names


def _with_folders(place: Place, depth: int) -> str:
    folders = place.folder.split("/")[-depth:] if depth and place.folder else []
    return "/".join([*folders, place.name])


def stalled_step(snapshot: Json) -> int | None:
    """The index in `openSteps` of the step that stalled. Among steps of that name it prefers the
    marked one, then one past its limit, then the innermost, then the longest without progress."""

    def number(value: object) -> float:
        return value if isinstance(value, int | float) else 0

    def likelihood(step: Json) -> tuple[float, ...]:
        quiet, age = number(step.get("inactiveMs")), number(step.get("ageMs"))
        is_idle = 0 < number(step.get("idleMs")) <= quiet
        is_late = 0 < number(step.get("timeoutMs")) <= age
        return step.get("stalled") is True, is_idle or is_late, number(step.get("depth")), quiet

    steps = objects(snapshot, "openSteps")
    named = (n for n, step in enumerate(steps) if step.get("name") == snapshot.get("stagnantStep"))
    return max(named, key=lambda n: likelihood(steps[n]), default=None)


def objects(document: Json, name: str) -> list[Json]:
    """The objects in a list field. Other shapes are skipped, since any client may write one."""
    found = document.get(name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def innermost_user_frame(frames: list[Json]) -> Json | None:
    return next((frame for frame in reversed(frames) if frame.get("user")), None)


def stuck_code(snapshot: Json) -> str | None:
    """The text of the line that the snapshot's `stuckAt` names."""
    wanted = str(snapshot.get("stuckAt")).rpartition(" in ")[0]
    workers = objects(snapshot, "tasks") + objects(snapshot, "threads")
    for worker in sorted(workers, key=lambda each: not each.get("stuck")):
        frame = innermost_user_frame(objects(worker, "frames")) or {}
        file = str(frame.get("file")).rpartition("/")[2]
        if frame.get("code") and f"{file}:{frame.get('line')}" == wanted:
            return str(frame["code"])
    return None
