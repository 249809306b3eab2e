"""A liveness probe for the agent's own process, as an ASGI route."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from agents_sdk._util import checks
from agents_sdk._watchdog import Watchdog
from agents_sdk.wire import encode
from agents_sdk.wire.vitals import MAX_LEAKED_THREADS_DEFAULT

__all__ = ["LivenessProbe"]


class LivenessProbe:
    """Answers 503 if only a restart can help, and otherwise 200, with or without Redis or a daemon.

    A frozen process gives no answer, nor does a dead loop that serves this route.
    """

    def __init__(
        self, watchdog: Watchdog, *, max_leaked_threads: float = MAX_LEAKED_THREADS_DEFAULT
    ) -> None:
        if not isinstance(watchdog, Watchdog):
            raise TypeError(
                f"{watchdog!r} is not a Watchdog. Pass the one that opens the sessions."
            )
        self._watchdog = watchdog
        self._max_leaked_threads = checks.count("max_leaked_threads", max_leaked_threads, 0)

    def problems(self) -> list[str]:
        """Why the process should be restarted, for a route of your own. It never waits."""
        return self._watchdog._vitals().problems(self._max_leaked_threads)

    async def __call__(
        self, scope: Mapping[str, Any], receive: object, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            return
        problems = self.problems()
        body = encode({"alive": not problems, "problems": problems}).encode()
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"cache-control", b"no-store"),
        ]
        status = 503 if problems else 200
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
