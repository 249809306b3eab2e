"""Who may use the API: whoever has a token, or a key that signing in gave to their browser.

Both travel in a header, never in a cookie, which would go to every other port of the host too.
"""

import hmac
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

KEY_SECONDS = 7 * 24 * 3600
STRONG_CHARACTERS_MIN = 16
GUESSES_A_MINUTE_MAX = 10

Role = Literal["operator", "reader"]


class TooManyGuesses(Exception):
    pass


class Access:
    def __init__(
        self,
        token: str,
        code: str | None = None,
        clock: Callable[[], float] = time.time,
        read_token: str | None = None,
    ) -> None:
        self._tokens: dict[Role, str] = {"operator": token}
        if read_token:
            self._tokens["reader"] = read_token
        self._short = {role for role, it in self._tokens.items() if len(it) < STRONG_CHARACTERS_MIN}
        self._code = code
        self._clock = clock
        self._wrong_at = deque[float](maxlen=GUESSES_A_MINUTE_MAX)

    def allows(self, given: str) -> Role | None:
        """The role of a token or a key, or None if it is neither."""
        until = given.partition(".")[0]
        for role in self._tokens:
            if _same(given, self._key(role, until)) and int(until) > self._clock():
                return self._limit_guesses(given, role)
        return self._role_of_token(given)

    def sign_in(self, secret: str) -> str | None:
        """Trades a token, or the one-time code, for a key to any daemon with that token."""
        role: Role | None = "operator"
        if self._code is not None and _same(secret, self._code):
            self._code = None
        else:
            role = self._role_of_token(secret)
        return role and self._key(role, str(int(self._clock()) + KEY_SECONDS))

    def _role_of_token(self, given: str) -> Role | None:
        matching = (role for role, token in self._tokens.items() if _same(given, token))
        return self._limit_guesses(given, next(matching, None))

    def _limit_guesses(self, given: str, role: Role | None) -> Role | None:
        """Limits the guesses at a short token. Past the limit, that token and its keys are refused
        just as wrong ones are, since a key can be computed from a guess."""
        if not given or not self._short or (role and role not in self._short):
            return role
        now = self._clock()
        if len(self._wrong_at) == GUESSES_A_MINUTE_MAX and 0 <= now - self._wrong_at[0] < 60:
            raise TooManyGuesses(
                f"{GUESSES_A_MINUTE_MAX} wrong tokens came within a minute. Wait a minute, or give"
                f" the daemon a token of {STRONG_CHARACTERS_MIN} characters or more."
            )
        if role is None:
            self._wrong_at.append(now)
        return role

    def _key(self, role: Role, until: str) -> str:
        signed = f"key 1 until {until}".encode(errors="replace")
        return f"{until}.{hmac.digest(self._tokens[role].encode(), signed, 'sha256').hex()}"


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
