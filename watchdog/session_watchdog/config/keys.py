"""Describes every setting. The flags, their help and docs/reference/settings.md come from here."""

from typing import NamedTuple

from agents_sdk import wire
from agents_sdk.wire.judging.policy import VERDICT_REASONS
from session_watchdog.mqtt.address import DEFAULT_MQTT_URL, MQTT_URL_VARIABLE


class Setting(NamedTuple):
    variable: str
    metavar: str | None
    """The name of its flag's value. None if it has no flag."""
    meaning: str
    default: str
    """In words, for the help."""
    is_in_file: bool = True


SETTINGS = {
    "redis": Setting(
        wire.REDIS_URL_VARIABLE, "URL", "The Redis that the agents use.", wire.DEFAULT_REDIS_URL
    ),
    "mqtt": Setting(
        MQTT_URL_VARIABLE,
        "URL",
        "The broker that carries the alerts, or `none` to do without one.",
        DEFAULT_MQTT_URL,
    ),
    "namespace": Setting(
        wire.NAMESPACE_VARIABLE,
        "NAME",
        "The namespace to work in. `serve` and `doctor` take several: repeat the flag, or list"
        " them in the file. Other commands use the file's first.",
        wire.DEFAULT_NAMESPACE,
    ),
    "snapshot_dir": Setting(
        "SESSION_WATCHDOG_SNAPSHOT_DIR",
        "FOLDER",
        "Where snapshots are kept.",
        "snapshots in the state folder",
    ),
    "config": Setting(
        "SESSION_WATCHDOG_CONFIG", "FILE", "A TOML settings file.", "none", is_in_file=False
    ),
    "http": Setting(
        "SESSION_WATCHDOG_HTTP",
        "HOST:PORT",
        "Where `serve` has the dashboard, /metrics and /healthz. A port alone means loopback.",
        "off, unless --embedded",
    ),
    "http_token": Setting(
        "SESSION_WATCHDOG_HTTP_TOKEN",
        None,
        "The token for the dashboard and its API.",
        "made at each start, in the state folder",
    ),
    "http_read_token": Setting(
        "SESSION_WATCHDOG_HTTP_READ_TOKEN",
        None,
        "A second token, which may read everything and do nothing.",
        "none",
    ),
    "http_user_header": Setting(
        "SESSION_WATCHDOG_HTTP_USER_HEADER",
        None,
        "The header in which your proxy names the user, such as `X-Forwarded-User`. Actions are"
        " recorded under that name.",
        "none",
    ),
    "http_proxies": Setting(
        "SESSION_WATCHDOG_HTTP_PROXIES",
        None,
        "The addresses or networks from which that header is believed, as a list or with commas"
        " between them.",
        "loopback",
    ),
}

POLICY_KEYS = {
    "observe": "With `true`, alert and take snapshots but never abort, whatever the rules say."
    " A budget that is passed only warns.",
    "aborts_per_second": "Caps the aborts in each namespace, after a first burst of one second's"
    " worth. It may be a fraction. Aborts over the cap wait, oldest first; alerts never do.",
}

NOTIFY_KEYS = {
    "urls": "A list of Apprise URLs. SESSION_WATCHDOG_NOTIFY_URLS or --urls-file replaces it.",
    "dashboard": "The dashboard's address, for links in messages.",
    "group_wait": 'How long a message waits for the rest of a burst. Default: `"5s"`.',
    "group_interval": 'The least time between two messages to one target. Default: `"30s"`.',
    "warnings": "With `true`, notify of warnings and stopped sessions too.",
}

RULE_KEYS = {
    "action": 'Required: `"abort"`, or `"alert"` for an alert and a snapshot only.',
    "service": "A name or a list of names. `*` matches any text, and `?` one character.",
    "reason": f"One or a list of {', '.join(f'`{each}`' for each in VERDICT_REASONS)}.",
    "labels": "Labels that the session must all have. Values may hold `*` and `?`.",
}


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"
