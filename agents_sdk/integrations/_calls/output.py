"""Tells a stream's new content from a loop. Every delta of every library passes through here."""

from copy import copy

from agents_sdk._model.periodic import RepeatedOutput, Tail
from agents_sdk._model.run import Root
from agents_sdk.integrations._calls.calls import Call
from agents_sdk.integrations._calls.content import Part, length, texts

PARTS_MAX = 128
# Silence and blank pixels repeat for as long as they like.
_MEDIA = {"audio", "b64_json", "data", "partial_image_b64", "signature"}


class Output:
    """What one listener has heard of a reply. Its parts may interleave, so each has a tail."""

    def __init__(self) -> None:
        self._tails: dict[Part, Tail] = {}
        self.latest: list[tuple[Part, str]] = []
        """The texts of the latest delta."""

    def hear(self, delta: object, scope: Call | Root) -> tuple[int, int]:
        """Returns the delta's size, and how much of it is progress. A loop is noted on `scope`."""
        size = new = 0
        self.latest = texts(delta)
        for part, text in self.latest:
            size += (more := length(text))
            new += more if self.is_new(part, text, scope) else 0
        return size, new

    def is_new(self, part: Part, text: str, scope: Call | Root) -> bool:
        tail = self._tails.get(part) or self._begin(part)
        if tail is None or not tail.add(text):
            return True
        scope.repeated_output = RepeatedOutput(tail.period, tail.length, scope.run.clock())
        return False

    def _begin(self, part: Part) -> Tail | None:
        """A part continues the last of its kind, so one tool call over and over is a loop too."""
        if part.path and part.path[-1] in _MEDIA:
            return None
        tails = self._tails
        before = next((tails[each] for each in reversed(tails) if each.path == part.path), None)
        if len(tails) >= PARTS_MAX:
            del tails[next(iter(tails))]
        tails[part] = copy(before) if before else Tail()
        return tails[part]
