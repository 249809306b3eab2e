"""The settings, and where each comes from: a flag beats the environment, which beats the file."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs

from agents_sdk import wire
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging.policy import Policy
from session_watchdog.config import values
from session_watchdog.config.file import read_file
from session_watchdog.config.keys import SETTINGS, flag_of
from session_watchdog.config.notify import Notify
from session_watchdog.config.values import HttpAddress
from session_watchdog.mqtt.address import DEFAULT_MQTT_URL, NO_BROKER, BrokerAddress

_LOOPBACK_NETWORKS = "127.0.0.0/8", "::1/128"


def state_folder() -> Path:
    return platformdirs.user_state_path("session-watchdog")


@dataclass(frozen=True)
class Settings:
    redis: RedisAddress
    mqtt: BrokerAddress | None
    namespaces: tuple[str, ...]
    snapshot_dir: Path
    policy: Policy = field(default_factory=Policy)
    config: Path | None = None
    """The file that was read, if any."""
    http: HttpAddress | None = None
    http_token: str | None = field(default=None, repr=False)
    notify: Notify = field(default_factory=Notify, kw_only=True)
    """As the file has it. The commands that notify put their flags and variables over it."""
    http_read_token: str | None = field(default=None, repr=False)
    http_user_header: str | None = None
    http_proxies: tuple[str, ...] = _LOOPBACK_NETWORKS

    def __post_init__(self) -> None:
        if self.http_token and self.http_token == self.http_read_token:
            raise values.SettingsError(
                f"{SETTINGS['http_read_token'].variable} (http_read_token) is the same as the token"
                " that may act, so readers could act too. Make another with `openssl rand -hex 24`."
            )

    @property
    def namespace(self) -> str:
        """The one that commands other than `serve` work in."""
        return self.namespaces[0]

    def needing_restart(self, newer: "Settings") -> list[str]:
        """The keys that differ and that a running daemon cannot change."""
        old, new = ({**vars(each), "namespace": set(each.namespaces)} for each in (self, newer))
        keys = [*(key for key, each in SETTINGS.items() if each.is_in_file), "notify"]
        return [key for key in keys if old[key] != new[key]]


@dataclass(frozen=True)
class Sources:
    """The flags and environment of a command. Each `load` reads the settings file again."""

    flags: Mapping[str, str | Sequence[str] | None] = field(repr=False)
    """By key in the file. None is a flag that was not given."""
    environment: Mapping[str, str] = field(default_factory=os.environ.copy, repr=False)
    observe: bool = False

    def load(self) -> Settings:
        """Raises `SettingsError`."""
        config = self._given("config", values.path)
        from_file = read_file(config) if config else {}

        def setting(key: str, check: Callable[[Any], Any], default: str | None = None) -> Any:
            return self._given(key, check) or from_file.get(key) or (default and check(default))

        policy = from_file.get("policy", Policy())
        broker = setting("mqtt", values.broker_address, DEFAULT_MQTT_URL)
        return Settings(
            setting("redis", values.redis_address, wire.DEFAULT_REDIS_URL),
            None if broker == NO_BROKER else broker,
            setting("namespace", values.namespaces, wire.DEFAULT_NAMESPACE),
            setting("snapshot_dir", values.path, str(state_folder() / "snapshots")),
            replace(policy, observe=policy.observe or self.observe),
            config,
            setting("http", values.http_address),
            setting("http_token", values.http_token),
            notify=from_file.get("notify", Notify()),
            http_read_token=setting("http_read_token", values.http_token),
            http_user_header=setting("http_user_header", values.header_name),
            http_proxies=setting("http_proxies", values.networks) or _LOOPBACK_NETWORKS,
        )

    def _given(self, key: str, check: Callable[[Any], Any]) -> Any:
        if (flag := self.flags.get(key)) is not None:
            return values.checked(flag_of(key), check, flag)
        if variable := self.environment.get(SETTINGS[key].variable):
            return values.checked(SETTINGS[key].variable, check, variable)
        return None
