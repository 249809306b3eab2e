"""Checks that the guard's settings share."""

import math
import reprlib

from agents_sdk._util import checks


def finite_seconds(name: str, value: float, may_be_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int):
        raise TypeError(
            f"{name}={reprlib.repr(value)} is not a number. Give seconds, such as {name}=1."
        )
    if not 0 <= value < checks.LIMIT_SECONDS_MAX or (value == 0 and not may_be_zero):
        least = "0 or more" if may_be_zero else "more than 0"
        raise ValueError(
            f"{name}={value!r} cannot be used. Give {least} seconds, and not for ever."
        )
    return value


def finite_count(name: str, value: int) -> int:
    if checks.count(name, value, 1) == math.inf:
        raise ValueError(f"{name}=inf cannot be used. Give a whole number from 1 up.")
    return int(value)


def instance(name: str, value: object, kind: type, example: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(
            f"{name}={reprlib.repr(value)} is not a {kind.__name__}. Pass {name}={example}."
        )
