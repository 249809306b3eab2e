"""Wires the parts together, reloads the policy, and stops in order."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from session_watchdog.config.settings import Settings
from session_watchdog.config.values import SettingsError
from session_watchdog.daemon.deadlocks import DeadlockFinder
from session_watchdog.daemon.exporter import Exporter
from session_watchdog.daemon.relay.no_broker import mark_all_sent
from session_watchdog.daemon.relay.relay import Relay
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.daemon.silencer import Silencer
from session_watchdog.daemon.trimmer import Trimmer
from session_watchdog.mqtt import status
from session_watchdog.mqtt.address import NO_BROKER
from session_watchdog.store.client import (
    REDIS_ERRORS,
    Namespace,
    close_client,
    explain,
    make_client,
)
from session_watchdog.store.snapshot_folder import SnapshotFolder
from session_watchdog.util.sd_notify import Notifier

_PARTS_STOP_SECONDS = 2.0
_RESIGN_SECONDS = 1.0

log = structlog.get_logger()

Part = Callable[[], Coroutine[Any, Any, None]]
"""Runs until it is cancelled. If it ends or raises, the daemon stops."""


class Daemon:
    def __init__(self, settings: Settings, load: Callable[[], Settings]) -> None:
        self.settings = settings
        self._load = load
        self._notifier = Notifier(settings.namespaces)
        self._stopping = asyncio.Event()
        self._had_terminal = os.isatty(2)
        # One client for each namespace, since each keeps a connection or two in blocking reads.
        self.scanners = [
            Scanner(
                Namespace(make_client(settings.redis), name),
                lambda: self.settings.policy,
                explain=partial(explain, settings.redis),
            )
            for name in settings.namespaces
        ]
        broker = settings.mqtt
        self.relays = [Relay(scanner, broker) if broker else None for scanner in self.scanners]
        self.before_stopping: list[Part] = []
        """Each runs to its end at a stop, while the parts still run and this daemon still leads."""

    def status_of(self, scanner: Scanner) -> status.Status:
        """How a namespace that this daemon leads is doing."""
        relay = self.relays[self.scanners.index(scanner)]
        if scanner.redis_problem:
            return status.Status(*status.without_redis(scanner.redis_problem))
        if relay and relay.trouble:
            return status.Status(*relay.trouble)
        return status.Status(*status.ONLINE)

    async def serve(self, **extra_parts: Part) -> bool:
        """Runs every part. Returns True if a signal stopped it, and False if a part failed."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stopping.set)
        loop.add_signal_handler(signal.SIGINT, self._stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self._on_sighup)
        parts = [*self._parts(), *extra_parts.items()]
        tasks = [loop.create_task(part(), name=name) for name, part in parts]
        self._announce()
        asked = loop.create_task(self._stopping.wait())
        await asyncio.wait([asked, *tasks], return_when=asyncio.FIRST_COMPLETED)
        self._stopping.set()
        self._notifier.stopping()
        await asyncio.gather(*(each() for each in self.before_stopping))
        ended_early = [task for task in tasks if not task.cancel()]
        # The relay says `offline` first, or it might overwrite the `online` of the next leader.
        await asyncio.wait(tasks, timeout=_PARTS_STOP_SECONDS)
        for task in tasks:
            if task.done() and not task.cancelled() and (error := task.exception()):
                log.error("part_failed", part=task.get_name(), exc_info=error)
        resignations = [loop.create_task(_resign(scanner)) for scanner in self.scanners]
        await asyncio.wait(resignations, timeout=_RESIGN_SECONDS)
        log.info("stopped", because=ended_early[0].get_name() if ended_early else "signal")
        return not ended_early

    def _parts(self) -> Iterator[tuple[str, Part]]:
        folder = SnapshotFolder(self.settings.snapshot_dir)
        for scanner, relay in zip(self.scanners, self.relays, strict=True):
            name = scanner.namespace.name
            yield (
                f"scanner:{name}",
                partial(scanner.run, partial(self._notifier.scan_finished, name)),
            )
            yield f"deadlocks:{name}", DeadlockFinder(scanner).run
            yield f"exporter:{name}", Exporter(scanner, folder).run
            yield f"silencer:{name}", Silencer(scanner).run
            yield f"trimmer:{name}", Trimmer(scanner).run
            yield f"relay:{name}", relay.run if relay else partial(mark_all_sent, scanner)

    def _announce(self) -> None:
        settings = self.settings
        log.info(
            "started",
            redis=settings.redis,
            mqtt=settings.mqtt or NO_BROKER,
            namespaces=settings.namespaces,
            snapshot_dir=settings.snapshot_dir,
            config=settings.config,
            policy=settings.policy,
        )
        self._notifier.ready(f"Policy: {settings.policy}")

    def _on_sighup(self) -> None:
        if self._had_terminal and not os.isatty(2):
            self._stopping.set()  # Nobody asked for a reload: the terminal was closed.
        if not self._stopping.is_set():
            self._notifier.reloading()
            self._notifier.ready(self._reload())

    def _reload(self) -> str:
        """Returns the status for systemd."""
        config = self.settings.config
        try:
            if config is None:
                raise SettingsError("There is no settings file. Restart with --config FILE.")
            # Opening a named pipe again would block the event loop.
            if os.path.exists(config) and not os.path.isfile(config):
                raise SettingsError(f"{config} is not a regular file. Restart with one.")
            newer = self._load()
        except SettingsError as error:
            log.error("reload_refused", error=error, policy_in_force=self.settings.policy)
            return f"The last reload was refused; see the log. Policy: {self.settings.policy}"
        self.settings = replace(self.settings, policy=newer.policy)
        log.info("reloaded", config=config, policy=newer.policy)
        if keys := self.settings.needing_restart(newer):
            log.warning("restart_needed", keys=keys, mend="Restart the daemon to apply these.")
        return f"Policy: {newer.policy}"


async def _resign(scanner: Scanner) -> None:
    """Gives up the lead, so that a standby takes over at once and not a second later."""
    with suppress(*REDIS_ERRORS):
        if term := scanner.leadership.term:
            await term.resign()
        await close_client(scanner.namespace.client)
