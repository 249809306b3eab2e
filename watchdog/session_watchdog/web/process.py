"""Runs in the daemon: keeps the web server's process alive, and gives it health and metrics.

On the daemon's loop, or on a thread that shares its GIL, a heavy query would delay a tick.
"""

import asyncio
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from session_watchdog.config.settings import Settings
from session_watchdog.daemon.metrics import CONTENT_TYPE, Monitor
from session_watchdog.web.endpoint import Endpoint

# Anyone may ask for /healthz, so this bounds what all of them together cost the daemon.
_ANSWER_GAP_SECONDS = 0.02
_RESTART_SECONDS_MIN, _RESTART_SECONDS_MAX = 0.25, 30.0
_STOP_SECONDS = 1.0
_FAILED = "The daemon failed to answer. Its log has the traceback of the first such failure."

log = structlog.get_logger()


class WebProcess:
    def __init__(self, endpoint: Endpoint, settings: Settings, monitor: Monitor) -> None:
        self._listener = endpoint.listener.fileno()
        self._monitor = monitor
        self._has_failed = False
        # Not the loop's own pool, which exporters can fill while a disk hangs.
        self._metrics_thread = ThreadPoolExecutor(1, "metrics")
        self._launch = {
            "listener": self._listener,
            "token": endpoint.token,
            "code": endpoint.code,
            "read_token": settings.http_read_token,
            "user_header": settings.http_user_header,
            "proxies": settings.http_proxies,
            "redis": settings.redis.url,
            "namespaces": settings.namespaces,
            "snapshot_dir": str(settings.snapshot_dir),
        }

    async def run(self) -> None:
        """Restarts the web server whenever it ends. Its failure never stops the daemon."""
        pause = _RESTART_SECONDS_MIN
        while True:
            began = time.monotonic()
            try:
                why = f"it ended with status {await self._run_once()}"
            except OSError as error:
                why = str(error)
            if time.monotonic() - began > _RESTART_SECONDS_MAX:
                pause = _RESTART_SECONDS_MIN
            log.error("dashboard_failed", error=why, restart_in_seconds=pause)
            self._launch["code"] = None  # It may have been used.
            await asyncio.sleep(pause)
            pause = min(pause * 2, _RESTART_SECONDS_MAX)

    async def _run_once(self) -> int | None:
        """The child ends when its end of the link does, so it cannot outlive us."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "session_watchdog.web"),
                    stdin=theirs.fileno(),
                    pass_fds=[self._listener],
                    process_group=0,  # Ctrl-C is for the daemon, which stops its parts in order.
                )
            try:
                with suppress(ConnectionError):
                    await self._answer(ours)
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(child.wait(), _STOP_SECONDS)
                with suppress(ProcessLookupError):
                    child.kill()
        return child.returncode

    async def _answer(self, link: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=link)
        try:
            writer.write(_line(self._launch))
            async for line in reader:
                question = line.decode().strip()
                writer.write(_line([question, *await self._reply(question)]))
                await writer.drain()
                await asyncio.sleep(_ANSWER_GAP_SECONDS)
        finally:
            writer.transport.abort()

    async def _reply(self, question: str) -> tuple[int, str, str]:
        try:
            if question == "metrics":
                page = await asyncio.wrap_future(self._metrics_thread.submit(self._monitor.metrics))
                return 200, CONTENT_TYPE, page.decode()
            is_ok, document = self._monitor.health(is_liveness=question == "liveness")
            return 200 if is_ok else 503, "application/json", json.dumps(document)
        except Exception:  # Anyone may ask, and raising here would stop the daemon.
            if not self._has_failed:
                log.exception("http_failed", question=question)
            self._has_failed = True
            return 500, "application/json", json.dumps({"error": _FAILED})


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"
