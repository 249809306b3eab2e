"""Answers scrapes and health checks from memory."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Info, ProcessCollector, generate_latest

from agents_sdk.wire import Json
from session_watchdog.daemon.metrics.families import PREFIX, Families
from session_watchdog.daemon.metrics.gauges import HEALTHY_STATES, Gauges
from session_watchdog.daemon.relay.relay import Relay
from session_watchdog.daemon.scanner import Scanner

# The library's own constant names a later version, which Prometheus 2 does not know.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Anyone may scrape, so a page is cached for this many times as long as it took to write.
_REUSE_FACTOR = 20


class Monitor:
    def __init__(
        self,
        scanners: Sequence[Scanner],
        relays: Sequence[Relay | None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.namespaces = [Gauges(*pair, clock) for pair in zip(scanners, relays, strict=True)]
        self._clock = clock
        self._registry = registry = CollectorRegistry()
        registry.register(Families(self.namespaces))
        build = Info(PREFIX + "build", "The release of this daemon.", registry=registry)
        build.info({"version": version("session-watchdog")})
        ProcessCollector(registry=registry)
        self._is_writing = threading.Lock()
        self._page, self._page_until = b"", clock()

    async def run(self) -> None:
        """A part of the daemon, on the scanners' loop."""
        async with asyncio.TaskGroup() as group:
            for each in self.namespaces:
                group.create_task(each.keep_reading())

    def metrics(self) -> bytes:
        """Call it on a thread: with many namespaces it takes longer than a tick."""
        with self._is_writing:
            if (now := self._clock()) >= self._page_until:
                began = time.thread_time()
                self._page = generate_latest(self._registry)
                self._page_until = now + (time.thread_time() - began) * _REUSE_FACTOR
            return self._page

    def health(self, is_liveness: bool = False) -> tuple[bool, Json]:
        """Whether all is well, and why. It names no address, since it needs no token.

        With `is_liveness`, only what a restart can cure counts.
        """
        states = {each.namespace: each.state for each in self.namespaces}
        found = set(states.values())
        is_ok = "scan_stuck" not in found if is_liveness else found <= HEALTHY_STATES
        return is_ok, {"status": "ok" if is_ok else "failing", "namespaces": states}
