"""A call with a callback before or after it, in a frame that a warning's `stacklevel` passes over.

`warnings` and `logging` skip frames whose file has "importlib" and "_bootstrap" in its name.
"""

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def followed_by(find: Callable[[Any], Function], then: Callable[[Any], None]) -> Function:
    """A function of one subject. It calls what `find` gives for that subject, and then `then`."""

    def call(subject: Any, /, **options: Any) -> None:
        find(subject)(**options)
        then(subject)

    return call


def preceded_by(first: Callable[[str], None], function: Function) -> Function:
    def call(name: str, /, *args: Any) -> Any:
        first(name)
        return function(name, *args)

    return call
