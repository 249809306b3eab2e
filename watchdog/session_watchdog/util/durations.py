"""Reads a duration as people write it."""

import math
import re

from session_watchdog.util.text import printable

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) *(ms|s|m|h|d) *"
_LENGTH_MAX = 40


def seconds_in(text: str) -> float:
    """Takes `90`, `90s`, `5m` or `1h30m`; `inf` is no limit. The result is above zero."""
    spelled = text.strip()
    try:
        if len(spelled) <= _LENGTH_MAX and re.fullmatch(f"(?:{_PART})+", spelled):
            seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_PART, spelled))
        else:
            seconds = float(spelled)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(
            f"'{printable(text[:_LENGTH_MAX])}' is not a duration above zero."
            " Write seconds, or a number with its unit, as in 90, 500ms, 90s, 5m or 1h30m."
        )
    return seconds
