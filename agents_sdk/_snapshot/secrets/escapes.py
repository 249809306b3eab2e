"""Reads the lines that hold escapes as they were meant: percent signs, backslashes, HTML's entities
and a terminal's colours. So each rule also finds its secret inside a URL, a JSON string or a page.
"""

import bisect
import functools
import html
import itertools
import re

from agents_sdk._snapshot.secrets.text import Span

# Only ASCII matters, since every name and separator is.
_ESCAPES = {
    "%": r"%[0-7][0-9A-Fa-f]",
    # A line's end that closes its string, as in a JSON log, has nothing after it to uncover.
    "\\": r"""\\(?:n(?!")|[rt"'/\\]|(?:u00|x)[0-7][0-9A-Fa-f])""",
    "&": r"&(?:quot|apos|amp|lt|gt|#[3-9]\d|#x[2-7][0-9A-Fa-f]);",
    "\x1b": r"\x1b\[[0-9;]{0,32}+[mK]",
}
_ANY = re.compile(f"({'|'.join(_ESCAPES.values())})")
_TO_LINE_END = {first: re.compile(rf"{each}.*+\n?") for first, each in _ESCAPES.items()}
# Stands for the lines in between, so that no name is taken to belong to a later line.
_BETWEEN = "\n\n)\n"


def escaped_lines(text: str) -> list[Span]:
    ends = {
        found.end()
        for first, pattern in _TO_LINE_END.items()
        if first in text
        for found in pattern.finditer(text)
    }
    lines: list[Span] = []
    for end in sorted(ends):
        start = text.rfind("\n", 0, end - 1) + 1
        lines.append((lines.pop()[0] if lines and lines[-1][1] == start else start, end))
    return lines


@functools.lru_cache(maxsize=1024)
def _meaning(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    if escape[0] == "\x1b":
        return ""
    if len(escape) > 2:
        return chr(int(escape[-2:], 16))
    return {"n": "\n", "r": "\r", "t": "\t"}.get(escape[1], escape[1])


class Decoded:
    def __init__(self, text: str, lines: list[Span]) -> None:
        self._lines = lines
        # Text and escapes in turn, as written and as meant.
        self._written = _ANY.split(_BETWEEN.join(text[start:end] for start, end in lines))
        self._meant = self._written.copy()
        self._meant[1::2] = map(_meaning, self._written[1::2])
        self.text = "".join(self._meant)

    def in_original(self, spans: list[Span]) -> list[Span]:
        if not spans:
            return []
        written = [0, *itertools.accumulate(map(len, self._written))]
        meant = [0, *itertools.accumulate(map(len, self._meant))]
        sizes = (end - start + len(_BETWEEN) for start, end in self._lines)
        joined = [0, *itertools.accumulate(sizes)]

        def character(at: int) -> Span:
            part = bisect.bisect_right(meant, at) - 1
            start = written[part] + at - meant[part]
            line = bisect.bisect_right(joined, start) - 1
            first, last = self._lines[line]
            start += first - joined[line]
            return min(start, last), min(
                start + (len(self._written[part]) if part % 2 else 1), last
            )

        found = ((character(start)[0], character(end - 1)[1]) for start, end in spans)
        return [(start, end) for start, end in found if start < end]
