"""The checks of `doctor`. None disturbs a daemon, emits an alert or leaves anything behind."""

import asyncio
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from redis.exceptions import ResponseError

from agents_sdk.wire import PROTOCOL_VERSION
from session_watchdog.config.settings import Settings
from session_watchdog.mqtt.probe import check_broker
from session_watchdog.store.client import REDIS_ERRORS, Namespace, explain
from session_watchdog.store.presence import is_watched
from session_watchdog.store.probe import Probe, probe
from session_watchdog.store.rights import AGENT, ROLES, Lacking, Role

_REDIS_VERSION_MIN = 6, 2
_MEMORY_SHARE_MAX = 0.9
_UNSENT_EVENTS_MAX = 1_000
_FREE_BYTES_MIN = 64 << 20


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "warning", "failed"]
    summary: str
    """What was found and, for a problem, what to do about it."""


async def check_all(settings: Settings, client: Any) -> list[Finding]:
    names = settings.namespaces
    stores, brokers = await asyncio.gather(
        asyncio.gather(*(_check_namespace(settings, Namespace(client, name)) for name in names)),
        asyncio.gather(*(_check_mqtt(settings, name) for name in names)),
    )
    folder = _check_folder(settings.snapshot_dir)
    found = [_check_settings(settings), *itertools.chain(*stores), *brokers, folder]
    # Namespaces share servers, so drop repeats. Two readings of one Redis's memory count as one.
    return list({"memory" if each.check == "memory" else each: each for each in found}.values())


def _check_settings(settings: Settings) -> Finding:
    names = ", ".join(map(repr, settings.namespaces))
    rules = len(settings.policy.rules)
    policy = "observe only" if settings.policy.observe else f"policy rules: {rules}"
    source = f"Read {settings.config}" if settings.config else "No settings file"
    return Finding("settings", "ok", f"{source}; namespace {names}; {policy}.")


async def _check_namespace(settings: Settings, namespace: Namespace) -> list[Finding]:
    try:
        await namespace.client.hget(namespace.keys.meta, "v")
    except REDIS_ERRORS as error:
        return [Finding("redis", "failed", explain(settings.redis, error))]
    try:
        found = await probe(namespace)
        watched = "hmget" not in found.lacking.commands and await is_watched(namespace)
    except ResponseError as error:
        summary = (
            f"Redis at {settings.redis} refuses to run scripts ({error}), so nothing can be"
            " watched. Allow this user EVAL and EVALSHA."
        )
        return [Finding("redis", "failed", summary)]
    except REDIS_ERRORS as error:
        return [Finding("redis", "failed", explain(settings.redis, error))]
    return [*redis_findings(str(settings.redis), found), _daemon(namespace.name, found, watched)]


def redis_findings(where: str, found: Probe) -> Iterator[Finding]:
    version = found.info.get("redis_version", "")
    problems = []
    roles = found.lacking.intended_roles()
    if unfit := [role for role in roles if found.lacking.of(role)]:
        problems.append(_rights_problem(found.lacking, unfit))
    if found.info_problem and roles != [AGENT] and "info" not in found.lacking.commands:
        problems.append(
            f"refuses INFO in scripts ({found.info_problem}), so the daemon cannot notice a"
            " restart and will not scan. Allow the daemon's user +info."
        )
    elif version and tuple(map(int, re.findall(r"\d+", version)[:2])) < _REDIS_VERSION_MIN:
        problems.append(f"is version {version}, which is too old. Upgrade to 6.2 or later.")
    if found.write_problem:
        problems.append(
            f"refuses writes ({found.write_problem}), so no beat can be stored."
            f" {_write_mend(found.write_problem)}"
        )
    for problem in problems:
        yield Finding("redis", "failed", f"Redis at {where} {problem}")
    if not problems:
        valkey = found.info.get("valkey_version")
        server = f"Valkey {valkey}" if valkey else f"Redis {version}".strip()
        fit = [role for role in ROLES if not found.lacking.of(role)]
        summary = f"{server} at {where} allows this user all that is needed by {_listed(fit)}."
        if others := [role for role in ROLES if role not in fit]:
            summary += f" It is not enough for {_listed(others, 'or')}."
        yield Finding("redis", "ok", summary)
    if not found.info_problem:
        yield _memory(found.info)


def _rights_problem(lacking: Lacking, roles: list[Role]) -> str:
    commands = sorted({each for role in roles for each in lacking.of(role).commands})
    keys = sorted({each for role in roles for each in lacking.of(role).keys})
    rules = [f"+{each}" for each in commands]
    refused = [each.upper() for each in commands]
    if keys:
        refused.append(f"writes to {len(keys)} of the namespace's keys, such as {keys[0]!r}")
        rules.append("the key patterns that docs/guides/connect.md lists")
    return (
        f"refuses {', '.join(refused)}, without which {_listed(roles)} cannot work."
        f" Allow this user {' '.join(rules)}, and rename no command away."
    )


def _listed(roles: list[Role], word: str = "and") -> str:
    *others, last = (role.name for role in roles)
    return f"{', '.join(others)} {word} {last}" if others else last


def _write_mend(problem: str) -> str:
    if "OOM" in problem:
        return "Raise its maxmemory, or free some."
    if "READONLY" in problem:
        return "Point --redis at the primary, not a replica."
    if "MISCONF" in problem:
        return "Give it room to save; its own log says what fails."
    return "Allow this user to write the keys watchdog:*."


def _memory(info: dict[str, str]) -> Finding:
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    policy = info.get("maxmemory_policy", "unknown")
    if not most:
        return Finding("memory", "ok", f"Redis uses {_size(used)}, and has no limit.")
    usage = f"Redis uses {_size(used)} of {_size(most)}"
    # No key of ours has a time to live, so the volatile policies leave them alone.
    if policy.startswith("allkeys"):
        summary = (
            f"{usage}, and its eviction policy {policy} will drop sessions and alerts when it is"
            " full. Set maxmemory-policy to noeviction, or use a Redis of its own."
        )
        return Finding("memory", "warning", summary)
    if used > _MEMORY_SHARE_MAX * most:
        summary = (
            f"{usage}, so little history is kept, and when it is full nothing is watched."
            " Raise its maxmemory."
        )
        return Finding("memory", "warning", summary)
    return Finding("memory", "ok", f"{usage}, and its policy {policy} evicts nothing of ours.")


def _daemon(name: str, found: Probe, watched: bool) -> Finding:
    if found.stored_version > PROTOCOL_VERSION:
        summary = f"A later release has written to namespace {name!r}. Upgrade this one."
        return Finding("daemon", "failed", summary)
    if not watched:
        summary = (
            f"No daemon is watching namespace {name!r}, so hangs go unnoticed."
            " Start one with `session-watchdog serve`."
        )
        return Finding("daemon", "warning", summary)
    if found.unsent_events > _UNSENT_EVENTS_MAX:
        summary = (
            f"A daemon is watching namespace {name!r}, but {found.unsent_events:,} alerts have yet"
            " to reach the broker. If that lasts, the daemon's log says why."
        )
        return Finding("daemon", "warning", summary)
    return Finding("daemon", "ok", f"A daemon is watching namespace {name!r}.")


async def _check_mqtt(settings: Settings, namespace: str) -> Finding:
    if settings.mqtt is None:
        summary = "No broker is used. `watch`, `subscribe` and notifications read from Redis."
        return Finding("broker", "ok", summary)
    if problem := await check_broker(settings.mqtt, namespace):
        return Finding("broker", "failed", problem)
    return Finding("broker", "ok", f"The broker at {settings.mqtt} takes alerts.")


def _check_folder(folder: Path) -> Finding:
    folder = folder.absolute()
    # The daemon makes the folder when it first needs it. Made here, it might get the wrong owner.
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"{}")
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        summary = (
            f"{nearest} cannot be written ({error.strerror}), so no snapshot would be saved in"
            f" {folder}. Mend that, or pass --snapshot-dir."
        )
        return Finding("snapshots", "failed", summary)
    if free < _FREE_BYTES_MIN:
        summary = f"{folder} has only {_size(free)} free. Make room, or pass --snapshot-dir."
        return Finding("snapshots", "warning", summary)
    can = "can be written" if nearest == folder else "can be created"
    return Finding("snapshots", "ok", f"{folder} {can}, with {_size(free)} free.")


def _size(count: int) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.1f} MiB"
