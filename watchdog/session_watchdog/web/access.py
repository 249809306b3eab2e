"""Who may use the API: whoever has the token, or a key that signing in gave to their browser.

Both travel in a header, never in a cookie, which would go to every other port of the host too.
"""

import hmac
import time
from collections import deque
from collections.abc import Callable

KEY_SECONDS = 7 * 24 * 3600
STRONG_CHARACTERS_MIN = 16
GUESSES_A_MINUTE_MAX = 10


class TooManyGuesses(Exception):
    pass


class Access:
    def __init__(
        self, token: str, code: str | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self._token = token
        self._code = code
        self._clock = clock
        self._wrong_at = deque[float](maxlen=GUESSES_A_MINUTE_MAX)

    def allows(self, given: str) -> bool:
        until = given.partition(".")[0]
        is_key = _same(given, self._key(until)) and int(until) > self._clock()
        return self._limit_guesses(given, is_key or _same(given, self._token))

    def sign_in(self, secret: str) -> str | None:
        """Trades the token, or the one-time code, for a key to any daemon with this token."""
        if self._code is not None and _same(secret, self._code):
            self._code = None
        elif not self._limit_guesses(secret, _same(secret, self._token)):
            return None
        return self._key(str(int(self._clock()) + KEY_SECONDS))

    def _limit_guesses(self, given: str, is_right: bool) -> bool:
        """Limits the guesses at a short token. Past the limit, right and wrong tokens and keys
        are all refused alike, since a key can be computed from a guess."""
        if not given or len(self._token) >= STRONG_CHARACTERS_MIN:
            return is_right
        now = self._clock()
        if len(self._wrong_at) == GUESSES_A_MINUTE_MAX and 0 <= now - self._wrong_at[0] < 60:
            raise TooManyGuesses(
                f"{GUESSES_A_MINUTE_MAX} wrong tokens came within a minute. Wait a minute, or give"
                f" the daemon a token of {STRONG_CHARACTERS_MIN} characters or more."
            )
        if not is_right:
            self._wrong_at.append(now)
        return is_right

    def _key(self, until: str) -> str:
        signed = f"key 1 until {until}".encode(errors="replace")
        return f"{until}.{hmac.digest(self._token.encode(), signed, 'sha256').hex()}"


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
