"""Who may use the API: whoever has the token, or a key that signing in gave to their browser.

Both travel in a header, never in a cookie, which would go to every other port of the host too.
"""

import hmac
import time
from collections.abc import Callable

KEY_SECONDS = 7 * 24 * 3600


class Access:
    def __init__(
        self, token: str, code: str | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self._token = token
        self._code = code
        self._clock = clock

    def allows(self, given: str) -> bool:
        until = given.partition(".")[0]
        is_key = _same(given, self._key(until)) and int(until) > self._clock()
        return is_key or _same(given, self._token)

    def sign_in(self, secret: str) -> str | None:
        """For the token, or once for the link's code: a key for every daemon with this token."""
        if self._code is not None and _same(secret, self._code):
            self._code = None
        elif not _same(secret, self._token):
            return None
        return self._key(str(int(self._clock()) + KEY_SECONDS))

    def _key(self, until: str) -> str:
        signed = f"key 1 until {until}".encode(errors="replace")
        return f"{until}.{hmac.digest(self._token.encode(), signed, 'sha256').hex()}"


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
