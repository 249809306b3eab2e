"""The one frame of the guard in which an interruption may land. It is not public.

The SDK never interrupts a module of its own whose name begins with an underscore. A function
written in C, such as `time.sleep`, has no frame, so it is called from here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def invoke(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return function(*args, **kwargs)
