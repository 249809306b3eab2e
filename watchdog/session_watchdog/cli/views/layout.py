"""Lines and columns for a terminal. Text goes in as plain `Text`, so none is read as markup."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from session_watchdog.util.text import printable

GAP = 2
_UNWRAPPED = 1 << 24

Part = str | tuple[str, str] | Text
"""Plain text, text with a style, or rich's `Text`."""


def text(*parts: Part) -> Text:
    line = Text()
    for part in parts:
        if isinstance(part, Text):
            line.append_text(part)
        else:
            words, style = (part, None) if isinstance(part, str) else part
            line.append(printable(words), style)
    return line


def shown(value: object) -> str:
    return "-" if value is None or value == "" else printable(value)


def span(milliseconds: Any) -> str:
    """A duration, in its two largest units at most."""
    if type(milliseconds) not in (int, float) or not 0 <= milliseconds < 1 << 53:
        return "-"
    if milliseconds < 1_000:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 10_000:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(int(milliseconds // 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def pairs(labels: Any) -> str:
    return ",".join(f"{k}={v}" for k, v in labels.items()) if isinstance(labels, dict) else ""


class Lines:
    """Lines to print. A long one wraps under its own start, and none has trailing spaces."""

    def __init__(self) -> None:
        self._lines: list[tuple[Text, Text]] = []

    def add(self, *parts: Part, lead: Part = "") -> None:
        """`lead` is an indent, a marker or a label: what wraps stays to the right of it."""
        self._lines.append((text(lead), text(*parts)))

    def heading(self, *parts: Part) -> None:
        if self._lines:
            self.add()
        self.add(*parts)

    def extend(self, other: "Lines") -> None:
        if self._lines:
            self.add()
        self._lines += other._lines

    def table(self, rows: Sequence[Sequence[Text]], indent: int = 0) -> None:
        """Only the last column wraps."""
        widths = column_widths(rows)
        for *cells, last in rows:
            lead = Text(" " * indent)
            for cell, width in zip(cells, widths, strict=False):
                lead.append_text(cell).append(" " * (width - cell.cell_len + GAP))
            self._lines.append((lead, last))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for lead, body in self._lines:
            room = options.max_width - lead.cell_len
            if body.cell_len <= room or room < options.max_width // 4:
                pieces: Iterable[Text] = [body]
            else:
                pieces = body.wrap(console, room, overflow="fold")
            for number, piece in enumerate(pieces):
                line = (Text(" " * lead.cell_len) if number else lead) + piece
                line.rstrip()
                yield line


def column_widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell_len(cell.plain) for cell in column) for column in zip(*rows, strict=True)]


def terminal_width() -> int | None:
    """None for a pipe or a file, where nothing is wrapped or cut to fit."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def display(renderable: RenderableType) -> None:
    Console(width=terminal_width() or _UNWRAPPED).print(renderable)


def print_table(rows: Iterable[Iterable[Part]], *headings: str) -> None:
    lines, top = Lines(), [[text((name, "bold")) for name in headings]] if headings else []
    lines.table(top + [[text(cell) for cell in row] for row in rows])
    display(lines)
