"""The web server's process. Its standard input is a socket to the daemon that started it."""

import asyncio
import json
import logging
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from agents_sdk.wire.address import RedisAddress
from session_watchdog.util import logs
from session_watchdog.web.access import Access
from session_watchdog.web.app import make_app
from session_watchdog.web.callers import Proxies
from session_watchdog.web.link import LINE_BYTES_MAX, DaemonLink
from session_watchdog.web.state import AppState

_NICENESS = 5
_IDLE_CONNECTION_SECONDS = 75
# Time for the orders under way to be withdrawn.
_STOP_SECONDS = 0.5


async def _serve() -> None:
    to_daemon = socket.socket(fileno=0)
    reader, writer = await asyncio.open_unix_connection(sock=to_daemon, limit=LINE_BYTES_MAX)
    if not (line := await reader.readline()):
        return
    launch, link = json.loads(line), DaemonLink(reader, writer)
    state = AppState(
        RedisAddress.parse(launch["redis"]),
        launch["namespaces"],
        Path(launch["snapshot_dir"]),
        Proxies(launch["user_header"], launch["proxies"]),
    )
    access = Access(launch["token"], launch["code"], read_token=launch["read_token"])
    runner = web.AppRunner(
        make_app(state, access, link),
        access_log=None,
        keepalive_timeout=_IDLE_CONNECTION_SECONDS,
        shutdown_timeout=_STOP_SECONDS,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, socket.socket(fileno=launch["listener"])).start()
        await link.until_closed()
    finally:
        state.stopping.set()
        await runner.cleanup()


def _main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with suppress(OSError):
        os.nice(_NICENESS)
    # It would quote a malformed request, token and all, as often as anyone cares to send one.
    logging.getLogger("aiohttp.server").disabled = True
    with logs.to_standard_error(), suppress(ConnectionError):
        asyncio.run(_serve())


if __name__ == "__main__":
    _main()
