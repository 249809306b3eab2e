"""The command's last lines of output, for its snapshots."""

import re
from collections import deque
from collections.abc import Iterable

from agents_sdk.lowlevel import masked, shown

LINES_MAX = 20
LINE_CHARACTERS_MAX = 300
# More are kept than shown, so that a secret of many lines is masked from its start.
_LINES_KEPT = 128
_LINE_BYTES_KEPT = 2048
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")


class Tail:
    """Any thread may add to it or read it."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_LINES_KEPT)

    def add(self, lines: bytes) -> None:
        self._lines.extend(map(_kept, lines.rsplit(b"\n", _LINES_KEPT)[-_LINES_KEPT:]))

    def add_once(self, line: bytes) -> None:
        """For a line that may come thousands of times in a row."""
        if not self._lines or self._lines[-1] != line:
            self.add(line)

    def shown(self, unfinished: Iterable[bytes]) -> list[str]:
        """`unfinished` are lines with no newline yet, as a prompt is."""
        text = b"\n".join([*self._lines, *map(_kept, unfinished)]).decode(errors="replace")
        lines = [each.rstrip() for each in masked(_ESCAPE.sub("", text)).split("\n")]
        return [shown(each, LINE_CHARACTERS_MAX) for each in [*filter(None, lines)][-LINES_MAX:]]


def _kept(line: bytes) -> bytes:
    """What a terminal would show of a line that is drawn again and again."""
    return line.rstrip(b"\r").rpartition(b"\r")[2][:_LINE_BYTES_KEPT]
