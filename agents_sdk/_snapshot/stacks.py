"""Stacks as a snapshot shows them. Workers that stand at one place share one `Stack`."""

import linecache
import tokenize  # noqa: F401  linecache would import it late, and the keeper imports nothing.
from collections.abc import Iterable, Sequence
from operator import attrgetter
from types import FrameType

from agents_sdk._runtime.frames import is_users
from agents_sdk._snapshot.masking import shown_name
from agents_sdk._snapshot.secrets.environment import Known, known_secrets
from agents_sdk._snapshot.trimming import fold_frames
from agents_sdk.wire import Json

_FRAMES_MAX = 200
_SHARED_MAX = 64

_Position = tuple[str, str, int | None]
_position_of = attrgetter("f_code.co_filename", "f_code.co_qualname", "f_lineno")


class Stack:
    """Keeps no frame. The source is read, and masked, only once it is shown."""

    def __init__(
        self, frames: Iterable[FrameType], positions: Iterable[_Position], package: str
    ) -> None:
        found = [
            {"line": line, "file": file, "function": function, "user": is_users(frame, package)}
            for frame, (file, function, line) in zip(frames, positions, strict=True)
        ]
        self._frames = fold_frames(found, _FRAMES_MAX)
        self._shown: tuple[Known | None, list[Json]] = None, []

    def shown(self) -> list[Json]:
        """Shared, so the caller must not change it."""
        if self._shown[0] is not (known := known_secrets()):
            self._shown = known, [each if "cut" in each else _shown(each) for each in self._frames]
        return self._shown[1]


def _shown(frame: Json) -> Json:
    source = linecache.getline(frame["file"], frame["line"] or 0).strip() if frame["user"] else ""
    return frame | {
        "file": shown_name(frame["file"]),
        "function": shown_name(frame["function"]),
        "code": shown_name(source) or None,
    }


_shared: dict[tuple[str, tuple[_Position, ...]], Stack] = {}


def stack_of(frames: Sequence[FrameType], package: str) -> Stack:
    key = package, tuple(map(_position_of, frames))
    if (stack := _shared.get(key)) is None:
        if len(_shared) >= _SHARED_MAX:
            _shared.clear()
        stack = _shared[key] = Stack(frames, key[1], package)
    return stack


def stack_of_error(places: Sequence[tuple[FrameType, int]], package: str) -> Stack:
    """A traceback has lines of its own."""
    positions = ((*_position_of(frame)[:2], line) for frame, line in places)
    return Stack((frame for frame, _ in places), positions, package)
