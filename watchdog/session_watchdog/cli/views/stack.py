"""One stack of a snapshot: the user's frames with their code, and the rest folded away."""

import itertools
import re

from agents_sdk.wire import Json
from session_watchdog.cli.views.layout import Lines, shown
from session_watchdog.domain.places import innermost_user_frame
from session_watchdog.util.text import count

_LIBRARY_ROOT = re.compile(r".*/(?:site-packages|dist-packages|python\d\.\d+t?|(?=agents_sdk/))/?")


def place(frame: Json, in_full: bool = False) -> str:
    file = shown(frame.get("file"))
    if not in_full:
        file = file.rpartition("/")[2] if frame.get("user") else _LIBRARY_ROOT.sub("", file, 1)
    return f"{file}:{shown(frame.get('line'))} in {shown(frame.get('function'))}"


def add_stack(lines: Lines, frames: list[Json], *, marked: bool, unfold: bool) -> None:
    """Outermost first. If `marked`, an arrow points at the innermost line of the user's code."""
    stuck_frame = innermost_user_frame(frames) if marked else None
    for kind, group in itertools.groupby(frames, _kind):
        run = list(group)
        if kind == "cut":
            for frame in run:
                lines.add((f"… {count(frame['cut'], 'frame')} cut", "yellow"), lead="    ")
        elif kind == "user":
            _add_users(lines, run, stuck_frame, unfold)
        elif unfold or len(run) == 1:
            for frame in run:
                lines.add((place(frame, unfold), "dim"), lead="    ")
        else:
            # Where a stack ends tells what it waits for: a read, a lock, a queue.
            end = f", ending at {place(run[-1])}" if run[-1] is frames[-1] else ""
            lines.add((f"… {len(run)} library frames{end}", "dim"), lead="    ")


def _kind(frame: Json) -> str:
    return "cut" if "cut" in frame else "user" if frame.get("user") else "library"


def _add_users(lines: Lines, frames: list[Json], stuck_frame: Json | None, unfold: bool) -> None:
    for where, group in itertools.groupby(frames, lambda frame: place(frame, unfold)):
        same = list(group)
        times = f"  ({len(same)} times)" if len(same) > 1 else ""
        is_stuck = same[-1] is stuck_frame
        lead = ("  > ", "bold red") if is_stuck else "    "
        lines.add((where, "bold red" if is_stuck else "cyan"), (times, "yellow"), lead=lead)
        if code := same[-1].get("code"):
            lines.add((str(code), "bold" if is_stuck else ""), lead="        ")
