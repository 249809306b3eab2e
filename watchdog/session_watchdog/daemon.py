"""Wires the parts together, and stops them on a signal."""

import asyncio
import signal
from contextlib import suppress

import structlog

from session_watchdog.deadlocks import DeadlockFinder
from session_watchdog.exporter import Exporter
from session_watchdog.mqtt.relay import Relay
from session_watchdog.scanner import Scanner
from session_watchdog.settings import Settings
from session_watchdog.snapshot_folder import SnapshotFolder
from session_watchdog.store.client import REDIS_ERRORS, Namespace, make_client

log = structlog.get_logger()


async def serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    client = make_client(settings.redis)
    folder = SnapshotFolder(settings.snapshot_dir)
    scanners = [
        Scanner(Namespace(client, name), lambda: settings.policy) for name in settings.namespaces
    ]
    async with asyncio.TaskGroup() as group:
        parts = [
            group.create_task(part.run())
            for scanner in scanners
            for part in (
                scanner,
                DeadlockFinder(scanner),
                Exporter(scanner, folder),
                Relay(scanner, settings.mqtt),
            )
        ]
        log.info("started", redis=str(settings.redis), mqtt=str(settings.mqtt))
        await stopping.wait()
        for task in parts:
            task.cancel()
    for scanner in scanners:
        with suppress(*REDIS_ERRORS):
            if term := scanner.leadership.term:
                await term.resign()
    await client.aclose()
    log.info("stopped")
