"""Lets one coroutine serve both a blocking and an async API."""

from collections.abc import Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")


def run_blocking(logic: Coroutine[Any, Any, _T]) -> _T:
    """For a coroutine whose calls all block. It never suspends, so it needs no event loop."""
    try:
        logic.send(None)
    except StopIteration as returned:
        result: _T = returned.value
        return result
    raise AssertionError("A blocking call never suspends.")
