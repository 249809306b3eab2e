"""Logs each distinct error of the keeper's, at a bounded rate."""

import logging
import math
import traceback
from collections import deque
from collections.abc import Callable, Hashable

from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire.connecting import gist

LINES_A_MINUTE_MAX = 10
WAITING_MAX = 100
REMEMBERED_MAX = 1_000
REPEAT_SECONDS = 3_600

_BUG = "Session Watchdog hit an error of its own and carries on. Please report it."


class ErrorLog:
    """It takes no lock, since a signal handler may use it. A race at worst doubles a line."""

    def __init__(self, callbacks: CallbackThreads, clock: Callable[[], float]) -> None:
        self._callbacks = callbacks
        self._clock = clock
        self._noted_at: dict[Hashable, float] = {}
        self._waiting: deque[tuple[int, str, BaseException | None]] = deque()
        self._logged_at = deque([-math.inf] * LINES_A_MINUTE_MAX, LINES_A_MINUTE_MAX)

    def bug(self, error: BaseException) -> None:
        places = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        # Not `str(error)`, which may run the host's code.
        text = next((each for each in error.args if type(each) is str), "")
        self._note((type(error), *places[-1:], gist(text)), logging.ERROR, _BUG, error)

    def warn(self, message: str) -> None:
        self._note(gist(message), logging.WARNING, message, None)

    def flush(self) -> None:
        """Logs what waits, as far as the rate allows."""
        while self._waiting and (now := self._clock()) >= self._logged_at[0] + 60:
            self._logged_at.append(now)
            self._callbacks.log(*self._waiting.popleft())

    def _note(self, key: Hashable, level: int, message: str, error: BaseException | None) -> None:
        now = self._clock()
        is_news = now >= self._noted_at.get(key, -math.inf) + REPEAT_SECONDS
        if is_news and len(self._waiting) < WAITING_MAX:
            if len(self._noted_at) >= REMEMBERED_MAX:
                self._noted_at.clear()
            self._noted_at[key] = now
            self._waiting.append((level, message, error))
            self.flush()
