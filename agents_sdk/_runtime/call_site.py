"""The SDK's frames that stand in for the user's own call, and in which an abort may be raised.

Nothing is raised anywhere else in the SDK. A function written in C has no frame, so it is called
from here.
"""

import _thread
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agents_sdk._errors import Abort


def invoke(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return function(*args, **kwargs)


class Wait:
    """A wait that another thread can turn into an abort. That thread finds it in the frames."""

    def __init__(self, subject: object = None) -> None:
        self.subject = subject
        self.lock = _thread.allocate_lock()
        self.lock.acquire()

    def end(self) -> None:
        if self.lock.locked():
            self.lock.release()


def pause(wait: Wait, seconds: float) -> None:
    if wait.lock.acquire(True, seconds):
        raise Abort


def retry(wait: Wait, is_over: Callable[[], bool], seconds: float) -> None:
    while not is_over():
        pause(wait, seconds)
