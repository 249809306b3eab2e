"""Where a session stuck: the place that incidents are grouped by, and the code on that line."""

from agents_sdk.wire import Json


def place_of(incident: Json) -> str:
    """Many sessions parked in one place are one problem."""
    if incident["stuckAt"]:
        return str(incident["stuckAt"])
    if incident["reason"] == "process_silent":
        return f"Process {incident['pid']} on {incident['host']}"
    step = f", in {incident['stagnantStep']}" if incident["stagnantStep"] else ""
    return f"No known line{step}"


def objects(document: Json, name: str) -> list[Json]:
    """Any client may have written a snapshot, so what has the wrong shape is passed over."""
    found = document.get(name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def innermost_users(frames: list[Json]) -> Json | None:
    return next((frame for frame in reversed(frames) if frame.get("user")), None)


def stuck_code(snapshot: Json) -> str | None:
    """The text of the line that the snapshot's `stuckAt` names."""
    wanted = str(snapshot.get("stuckAt")).rpartition(" in ")[0]
    workers = objects(snapshot, "tasks") + objects(snapshot, "threads")
    for worker in sorted(workers, key=lambda each: not each.get("stuck")):
        frame = innermost_users(objects(worker, "frames")) or {}
        file = str(frame.get("file")).rpartition("/")[2]
        if frame.get("code") and f"{file}:{frame.get('line')}" == wanted:
            return str(frame["code"])
    return None
