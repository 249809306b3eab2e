"""Refuses bad arguments at once, with the value and the mend."""

import math
import reprlib
from collections.abc import Mapping

from agents_sdk.wire import ID_BYTES_MAX, checked_name

LIMIT_SECONDS_MAX = 10 * 365 * 86_400
LABELS_MAX = 32
LABEL_KEY_BYTES_MAX = 64


def seconds(name: str, value: float) -> float:
    """A limit: a positive number of seconds, or infinity. Ten years or more count as infinity."""
    kind = type(value)
    if (
        kind is not float
        and kind is not int
        and (kind is bool or not isinstance(value, float | int))
    ):
        raise TypeError(
            f"{name}={reprlib.repr(value)} is not a number. Give seconds, such as {name}=30."
        )
    if not value > 0:
        raise ValueError(
            f"{name}={value!r} cannot be a limit. Give a positive number of seconds,"
            " or math.inf to turn it off."
        )
    return value if value < LIMIT_SECONDS_MAX else math.inf


def seconds_between(name: str, value: float, least: float, most: float) -> float:
    if isinstance(value, float | int) and not least <= value <= most:
        raise ValueError(f"{name}={value!r} is out of range. Give {least:g} to {most:g} seconds.")
    return seconds(name, value)


def count(name: str, value: float, least: int) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int):
        raise TypeError(f"{name}={reprlib.repr(value)} is not a number. Give a whole number.")
    if not value >= least or (value != math.inf and value != int(value)):
        raise ValueError(f"{name}={value!r} cannot be used. Give a whole number from {least} up.")
    return value


def text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"The {name} {reprlib.repr(value)} is not text. Pass a str.")
    return value


def function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(
            f"{name} got {reprlib.repr(value)}, which cannot be called."
            " Pass the function itself, without calling it."
        )


def labels(given: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise TypeError(f"labels={reprlib.repr(given)} is not a mapping. Pass a dict of str.")
    if len(given) > LABELS_MAX:
        raise ValueError(
            f"A session takes at most {LABELS_MAX} labels, not {len(given)}."
            " Put the rest in session.note()."
        )
    for key, value in given.items():
        checked_name("label name", key, LABEL_KEY_BYTES_MAX)
        if value != "":
            checked_name(f"value of label {key!r}", value, ID_BYTES_MAX)
    return dict(given)
