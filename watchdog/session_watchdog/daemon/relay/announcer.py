"""Publishes the daemon's retained status, and restores it if another daemon overwrites it."""

from typing import Any

import structlog

from session_watchdog.domain import events
from session_watchdog.mqtt.connection import Connection
from session_watchdog.mqtt.status import ONLINE, PUBLISH_REFUSED, Health, Status

log = structlog.get_logger()


class Announcer:
    def __init__(self, connection: Connection, namespace: str, daemon: str) -> None:
        self._connection = connection
        self._namespace = namespace
        self._daemon = daemon
        self._health: Health | None = None
        self._is_refused = False
        self._is_overwritten = False
        self.topic = events.status_topic(namespace)
        self.in_flight: int | None = None

    def is_due(self, health: Health, may_repeat: bool) -> bool:
        """Whether to publish now. Repeats are paced, so two daemons cannot flood the topic."""
        if self.in_flight is not None:
            return False
        if self._health is None or health[:2] != self._health[:2]:
            return True
        return may_repeat and (self._is_overwritten or self._is_refused)

    def announce(self, health: Health, payload: str) -> None:
        self._health, self._is_overwritten = health, False
        self.in_flight = self._connection.send(self.topic, payload, retain=True)

    def answer(self, reason: Any) -> None:
        self.in_flight = None
        if reason.is_failure and not self._is_refused:
            log.error(
                "status_refused",
                namespace=self._namespace,
                problem=f"The broker refuses the status ({str(reason).lower()}), so subscribers"
                f" cannot tell whether a daemon runs. Allow the daemon to write {self.topic}.",
            )
        self._is_refused = reason.is_failure

    def on_status(self, status: Status) -> None:
        health = self._health
        if health is None or (status.daemon == self._daemon and status.state != "offline"):
            return
        # Without Redis this daemon may no longer lead, so it then replaces only an `offline`
        # status.
        is_sure = health == ONLINE or health.reason == PUBLISH_REFUSED
        self._is_overwritten |= is_sure or status.state == "offline"
