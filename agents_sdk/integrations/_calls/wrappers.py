"""Wraps a library's function, for the calls that are made in a session.

Short of an abort, the program must not be able to tell: not by values, errors, types or warnings.
So a wrapper is always built from the relays, and adds no frame of its own around the call.
"""

import functools
from collections.abc import Callable
from typing import Any

from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.calls import place_of
from agents_sdk.integrations._calls.relays_importlib_bootstrap import (
    Function,
    Start,
    adapted,
    around,
    around_async_items,
    around_items,
    around_read,
    held_open,
    redirected,
)
from agents_sdk.integrations._calls.watches import Watch

__all__ = [
    "Function",
    "Start",
    "Wrap",
    "around_async_items",
    "around_items",
    "diverted",
    "each_read",
    "held_open",
    "returned_through",
    "starter",
    "watched",
    "watched_anywhere",
]

Wrap = Callable[[Any], Any]


def watched(integration: str, start: Start) -> Wrap:
    """In a session, `start` gets the call's `Place` and then its arguments."""
    return watched_anywhere(integration, starter(integration, start))


def watched_anywhere(integration: str, begin: Start) -> Wrap:
    """For a call whose context does not tell its session. `begin` gets only the arguments."""
    excused = _excused(integration, begin)
    return lambda original: functools.wraps(original)(around(original, excused))


def each_read(integration: str, begin: Start) -> Wrap:
    """For an iterator's `__next__` or `__anext__`. `begin` gets the iterator."""
    excused = _excused(integration, begin)
    return lambda original: functools.wraps(original)(around_read(original, excused))


def diverted(integration: str, choose: Callable[..., Function | None]) -> Wrap:
    """`choose` gets the function and its arguments, and may give a call to make in their place."""
    return lambda original: redirected(original, _excused(integration, choose))


def returned_through(integration: str, adapt: Function) -> Wrap:
    """`adapt` gets a plain function's result and its arguments, and may give another result."""
    return lambda original: adapted(original, _excused(integration, adapt))


def starter(integration: str, start: Start) -> Start:
    def begin(*args: Any, **kwargs: Any) -> Watch | None:
        place = place_of(integration)
        return place and start(place, *args, **kwargs)

    return _excused(integration, begin)


def _excused(integration: str, function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with Excused(integration):
            return function(*args, **kwargs)
        return None

    return call
