"""The daemon's settings."""

from dataclasses import dataclass, field
from pathlib import Path

from agents_sdk.wire.address import RedisAddress
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.policy import Policy


@dataclass(frozen=True)
class Settings:
    redis: RedisAddress
    mqtt: BrokerAddress
    namespaces: tuple[str, ...]
    snapshot_dir: Path
    policy: Policy = field(default_factory=Policy)

    @property
    def namespace(self) -> str:
        """The one that commands other than `serve` work in."""
        return self.namespaces[0]
