"""Reads the settings file. All of it is checked, even what a flag overrides."""

import re
import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from agents_sdk.wire.judging.policy import VERDICT_REASONS, Policy, Rule
from session_watchdog.config import notify, values
from session_watchdog.config.keys import NOTIFY_KEYS, POLICY_KEYS, RULE_KEYS, SETTINGS
from session_watchdog.config.values import SettingsError, shown
from session_watchdog.util.text import printable

VERSION = 1
BYTES_MAX = 256 * 1024
RULES_MAX = 256
KEY_PARTS_MAX = 16
DOTS_MAX = 16_384

# The parser's time and memory grow with the square of a key's parts. Each part makes a table.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{KEY_PARTS_MAX}}}")

_SECTIONS = {
    "at the top, above every [table]": [
        "version",
        *(k for k, s in SETTINGS.items() if s.is_in_file),
    ],
    "under [notify]": NOTIFY_KEYS,
    "under [policy]": POLICY_KEYS,
    "under [[policy.rules]]": RULE_KEYS,
}

_Checks = Mapping[str, Callable[[Any], Any]]


def read_file(path: Path) -> dict[str, Any]:
    """The checked value of each top-level key that is there. Raises `SettingsError`."""
    try:
        document = _parse(path)
        # First, since a newer file may well have keys that are unknown here.
        values.checked("version", _version, document.get("version", VERSION))
        checks: _Checks = {
            "version": _version,
            "redis": partial(values.redis_address, beside=path.parent),
            "mqtt": partial(values.broker_address, beside=path.parent),
            "namespace": values.namespaces,
            "snapshot_dir": partial(values.path, beside=path.parent),
            "http": values.http_address,
            "http_token": values.http_token,
            "http_read_token": values.http_token,
            "http_user_header": values.header_name,
            "http_proxies": values.networks,
            "policy": _policy,
            "notify": _notify,
        }
        return _table(document, checks, "{}")
    except SettingsError as error:
        raise SettingsError(printable(f"{path}: {error}")) from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(BYTES_MAX + 1)
        if len(raw) > BYTES_MAX:
            raise SettingsError(
                f"It is larger than {BYTES_MAX // 1024} KiB, the limit for a settings file."
                " Check that it is the right file, or shorten it."
            )
        text = raw.decode("utf-8-sig")
        _check_dots(text)
        return tomllib.loads(text)
    except OSError as error:
        raise SettingsError(
            f"The settings file cannot be read ({error.strerror}). Check the path in --config or"
            " SESSION_WATCHDOG_CONFIG, and the file's permissions."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # The line itself is not shown, for it may hold a password.
        raise SettingsError(
            f'It is not valid TOML: {error}. Write each key once, as key = "text", with straight'
            " quotes, plain spaces, and LF or CRLF line ends."
        ) from None
    except (RecursionError, ValueError):
        raise SettingsError("A value is too deeply nested or too long. Remove it.") from None


def _check_dots(text: str) -> None:
    if long_key := _LONG_KEY.search(text):
        line = text.count("\n", 0, long_key.start()) + 1
        raise SettingsError(
            f"Line {line} has more than {KEY_PARTS_MAX} names joined by dots, the limit for a"
            " key. Check that it is the right file, or shorten that line."
        )
    if text.count(".") > DOTS_MAX:
        raise SettingsError(
            f"It has more than {DOTS_MAX:,} dots, the limit for a settings file."
            " Check that it is the right file, or shorten it."
        )


def _table(table: dict[str, Any], checks: _Checks, place: str) -> dict[str, Any]:
    """Checks each key of a table. `place` describes it in errors, with `{}` for the key."""
    found = {}
    for key, value in table.items():
        if key not in checks:
            raise SettingsError(f"{place.format(shown(key))} {_why_unknown(key, checks)}")
        found[key] = values.checked(place.format(key), checks[key], value)
    return found


def _why_unknown(key: str, checks: _Checks) -> str:
    if key in ("rule", "rules"):
        return "is not a setting. Start each rule with the line [[policy.rules]]."
    if key == "notify_urls":
        return 'is not a setting. Write the line [notify], and under it urls = ["URL"].'
    for section, keys in _SECTIONS.items():
        if key in keys:
            return f"is in the wrong place. Move it: it belongs {section}."
    return f"is not a setting. {values.suggestion(key, checks)}"


def _version(value: object) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"{shown(value)} is not a version. Write version = {VERSION}.")
    if value > VERSION:
        raise ValueError(
            f"{shown(value)} is newer than this release, which reads version {VERSION}."
            " Upgrade session-watchdog."
        )
    return value


def _notify(value: object) -> notify.Notify:
    if not isinstance(value, dict):
        raise ValueError('It is not a table. Write the line [notify], and under it urls = ["URL"].')
    checks: _Checks = {
        "urls": notify.urls,
        "dashboard": notify.dashboard_root,
        "group_wait": notify.pause,
        "group_interval": notify.pause,
        "warnings": values.switch,
    }
    return notify.Notify(**_table(value, checks, "{} under [notify]"))


def _policy(value: object) -> Policy:
    if not isinstance(value, dict):
        raise ValueError(f"{shown(value)} is not a table. Start it with the line [policy].")
    checks: _Checks = {"observe": values.switch, "aborts_per_second": values.rate, "rules": _rules}
    return Policy(**_table(value, checks, "{} under [policy]"))


def _rules(value: object) -> tuple[Rule, ...]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(
            f"{shown(value)} is not a list of rules. Start each rule with the line"
            " [[policy.rules]], in double brackets."
        )
    if len(value) > RULES_MAX:
        raise ValueError(
            f"{len(value)} rules are more than the limit of {RULES_MAX}. Merge some: service and"
            " reason take lists, and * matches any text."
        )
    return tuple(_rule(table, number) for number, table in enumerate(value, start=1))


def _rule(table: dict[str, Any], number: int) -> Rule:
    checks: _Checks = {
        "action": lambda value: values.choice(values.text(value, "alert"), ("abort", "alert")),
        "service": partial(values.texts, example="support"),
        "reason": _reasons,
        "labels": _labels,
    }
    found = _table(table, checks, f"{{}} in rule {number}")
    if "action" not in found:
        raise SettingsError(f'Rule {number} has no action. Add action = "abort" or "alert".')
    return Rule(
        found["action"], found.get("service", ()), found.get("reason", ()), found.get("labels", {})
    )


def _reasons(value: object) -> tuple[str, ...]:
    words = values.texts(value, "no_progress")
    return tuple(values.choice(word, VERDICT_REASONS) for word in words)


def _labels(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f'{shown(value)} is not a table. Write labels = {{ team = "search" }}.')
    for name, pattern in value.items():
        if not isinstance(pattern, str):
            raise ValueError(
                f"{shown(pattern)}, for the label {shown(name)}, is not text. Put the value in"
                ' quotes, and a name with a dot too, as in { "app.tier" = "1" }.'
            )
    return value
