"""Fits a snapshot into its size limit, giving up the least telling parts first."""

from collections.abc import Iterator

from agents_sdk.wire import SNAPSHOT_BYTES_MAX, Json, encode


def fold_frames(frames: list[Json], most: int) -> list[Json]:
    """Keeps both ends of a deep stack, with a marker that counts the frames between them."""
    if len(frames) <= most:
        return frames
    head, tail = most // 4, most - most // 4 - 1
    cut = sum(frame.get("cut", 1) for frame in frames[head:-tail])
    return [*frames[:head], {"cut": cut}, *frames[-tail:]]


def encoded_within_limit(snapshot: Json) -> str:
    text = encode(snapshot)
    if 4 * len(text) <= SNAPSHOT_BYTES_MAX:
        return text
    for cut in _cuts(snapshot):
        if len(text.encode()) <= SNAPSHOT_BYTES_MAX:
            break
        if _apply(snapshot, *cut):
            text = encode(snapshot)
    return text


def _cuts(snapshot: Json) -> Iterator[tuple[str, int]]:
    yield "notes", 8
    yield "frames", 40
    for most in (100, 25, 5):
        for part in ("tasks", "threads", "openSteps", "children", "deadTasks"):
            yield part, most
    yield "notes", 0
    yield "frames", 8
    yield "recentSteps", 8


def _apply(snapshot: Json, part: str, most: int) -> bool:
    if part == "frames":
        has_folded = False
        for name in ("tasks", "threads", "deadTasks"):
            whole = snapshot[name]
            has_folded |= any(len(each["frames"]) > most for each in whole)
            snapshot[name] = [e | {"frames": fold_frames(e["frames"], most)} for e in whole]
        return has_folded
    whole = snapshot[part]
    if len(whole) <= most:
        return False
    if part == "notes":
        smallest = sorted(whole, key=lambda key: len(encode(whole[key])))
        # Small notes cost little, so they all stay unless none may.
        kept = [
            k for n, k in enumerate(smallest) if n < most or (most and len(encode(whole[k])) < 1024)
        ]
        snapshot[part] = {key: whole[key] for key in whole if key in kept}
    else:
        snapshot[part] = whole[-most:] if part == "recentSteps" else whole[:most]
    snapshot["cuts"][part] = snapshot["cuts"].get(part, 0) + len(whole) - len(snapshot[part])
    return True
