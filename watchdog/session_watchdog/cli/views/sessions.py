"""The table that `ps` prints."""

from collections import Counter

import click
from rich.cells import cell_len, set_cell_size

from agents_sdk.wire import Json
from session_watchdog.cli.views.layout import GAP, pairs, shown, span, terminal_width
from session_watchdog.store.sessions import RANKS

_ROWS_MAX = 200
# A longer cell pushes the rest of its own row along, rather than widening every row.
_COLUMN_WIDTH_MAX = 48
_CUT_WIDTH_MIN = 12
_SHOWN_IF_USED = "PHASE", "UNMET", "PARENT", "LABELS", "OBSERVED"
_CUT_FIRST = "LABELS", "PARENT", "UNMET", "STEP", "HOST", "SERVICE"
_DROPPED_FIRST = "RUN", "LABELS", "PARENT", "HOST", "PID", "SERVICE", "UNMET", "PHASE", "OBSERVED"
_COLOURS = {"BLOCKED": "red", "TERMINATED": "magenta", "WAITING": "yellow", "BUSY": "green"}

Row = dict[str, str]


def print_sessions(runs: list[Json], unfold: bool) -> None:
    """On a terminal it is made to fit. In a pipe nothing is left out, so `grep` misses nothing."""
    width = None if unfold else terminal_width()
    runs = sorted(runs, key=lambda run: (RANKS.get(run["status"], 0), -(run["ageMs"] or 0)))
    rows = [_row(run) for run in (runs if width is None else runs[:_ROWS_MAX])]
    names = [
        name
        for name in rows[0]
        if name not in _SHOWN_IF_USED or any(row[name] != "-" for row in rows)
    ]
    rows.insert(0, {name: name for name in names})
    widths = {
        name: min(max(cell_len(row[name]) for row in rows), _COLUMN_WIDTH_MAX) for name in names
    }
    if width is not None:
        # Only the RUN column tells apart two runs of one session.
        needs_run = len({row["SESSION"] for row in rows}) < len(rows)
        widths = _fitted(widths, width, needs_run)
    heading, *lines = (_line(row, widths, cut=width is not None) for row in rows)
    click.echo("\n".join([click.style(heading, bold=True), *lines]))
    if terminal_width() is not None:
        hidden = [name for name in names if name not in widths]
        click.secho(_footer(runs, len(lines), hidden), dim=True)


def _row(run: Json) -> Row:
    return {
        "SESSION": shown(run["sessionId"]),
        "STATUS": shown(run["status"]) + (" (silent)" if run["silent"] else ""),
        "STEP": shown(run["step"]),
        "PHASE": shown(run["phase"]),
        "UNMET": shown(",".join(run["unmet"])),
        "AGE": span(run["ageMs"]),
        "SERVICE": shown(run["service"]),
        "HOST": shown(run["host"]),
        "PID": shown(run["pid"]),
        "RUN": run["runId"],
        "PARENT": shown(run["parentSessionId"] or run["parentRunId"]),
        "LABELS": shown(pairs(run["labels"])),
        # Last, so that its spaces move no other column for a script.
        "OBSERVED": _observed(run),
    }


def _observed(run: Json) -> str:
    if run["wouldAbort"]:
        return "would have been aborted"
    return "yes" if run["observe"] else "-"


def _fitted(natural: dict[str, int], width: int, needs_run: bool) -> dict[str, int]:
    """Fits the columns to `width`, by cutting long ones and then dropping the least useful."""
    droppable = [name for name in _DROPPED_FIRST if not (name == "RUN" and needs_run)]
    for dropped in range(len(droppable) + 1):
        widths = {name: size for name, size in natural.items() if name not in droppable[:dropped]}
        excess = sum(widths.values()) + GAP * (len(widths) - 1) - width
        for name in _CUT_FIRST:
            if name in widths:
                saved = max(min(excess, widths[name] - _CUT_WIDTH_MIN), 0)
                widths[name], excess = widths[name] - saved, excess - saved
        if excess <= 0:
            break
    return widths


def _line(row: Row, widths: dict[str, int], cut: bool) -> str:
    cells: list[str] = []
    for name, width in widths.items():
        cell = row[name]
        # An id is never cut: it is there to be copied into another command.
        if cut and name in _CUT_FIRST and cell_len(cell) > width:
            cell = set_cell_size(cell, width - 1) + "…"
        padding = " " * (max(width - cell_len(cell), 0) + GAP)
        if name == "STATUS" and (colour := _COLOURS.get(cell.partition(" ")[0])):
            cell = click.style(cell, fg=colour)
        cells += cell, padding
    return "".join(cells[:-1])


def _footer(runs: list[Json], listed: int, hidden: list[str]) -> str:
    counts = Counter(shown(run["status"]) for run in runs)
    lines = [f"\n{len(runs):,} live: " + ", ".join(f"{n:,} {name}" for name, n in counts.items())]
    if listed < len(runs):
        lines.append(f"Only the first {listed} are shown. Filter them, or pass --all or --json.")
    elif hidden:
        lines.append(f"No room for {', '.join(hidden)}. Pass --all or --json.")
    return "\n".join(lines)
