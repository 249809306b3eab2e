"""Adds, lists and removes silences, as JSON."""

import math
import os

from agents_sdk.wire import Json, checked_name, encode
from agents_sdk.wire.judging import records
from session_watchdog.control.problems import NotFound, Warn, ignore, warn_skipped
from session_watchdog.domain.silences import Matchers
from session_watchdog.store.client import Namespace
from session_watchdog.store.silences import (
    SILENCES_MAX,
    delete_silence,
    read_silences,
    store_silence,
)
from session_watchdog.util.text import cut

__all__ = ["Matchers", "add_silence", "list_silences", "remove_silence"]

DAYS_MAX = 366
COMMENT_BYTES_MAX = 1_024
PATTERNS_MAX = 64
MATCHERS_BYTES_MAX = 8_192


async def add_silence(
    namespace: Namespace,
    matchers: Matchers,
    *,
    seconds: float,
    by: str,
    comment: str = "",
    id: str | None = None,
) -> Json:
    """Raises `ValueError`, with a message for the user. A repeat with one `id` adds nothing."""
    _check(matchers)
    if not 0 < seconds <= DAYS_MAX * 86_400:
        raise ValueError(
            f"A silence ends by itself, after at most {DAYS_MAX} days. Give a time such as 1h."
        )
    checked_name("name of who silences", by)
    if comment != "":
        checked_name("comment", comment, COMMENT_BYTES_MAX)
    id = records.token(id or os.urandom(6).hex(), "id")
    facts = matchers.as_json() | {"comment": comment, "by": by}
    if silence := await store_silence(namespace, id, math.ceil(seconds * 1000), facts):
        return silence.as_json()
    raise ValueError(
        f"Namespace {namespace.name!r} has {SILENCES_MAX:,} silences, which is the limit."
        " Remove some, or cover several with one: * matches any text."
    )


def _check(matchers: Matchers) -> None:
    patterns = matchers.patterns
    if not patterns:
        raise ValueError(
            "This silence would mute every hang. Name a service, a label, a reason or a place,"
            " or the service '*' if you mean all."
        )
    if len(patterns) > PATTERNS_MAX:
        raise ValueError(
            f"A silence takes up to {PATTERNS_MAX} values, not {len(patterns)}."
            " Cover several with one: * matches any text."
        )
    for name, values in matchers.labels.items():
        checked_name("label's name", name)
        if not values:
            raise ValueError(f"The label {name!r} has no value. Give one, or * for any.")
    # A label's value may be empty, and nothing else.
    for each in *matchers.services, *matchers.reasons, *matchers.places, *filter(None, patterns):
        checked_name("value to match", each, MATCHERS_BYTES_MAX)
    if len(encode(matchers.as_json()).encode()) > MATCHERS_BYTES_MAX:
        raise ValueError(
            f"What this silence matches takes over {MATCHERS_BYTES_MAX:,} bytes to say."
            " Shorten it: * matches any text."
        )


async def list_silences(namespace: Namespace, warn: Warn = ignore) -> list[Json]:
    """Those in force, the soonest to end first."""
    page = await read_silences(namespace)
    warn_skipped(page.skipped, warn)
    return [each.as_json() for each in sorted(page.items, key=lambda each: each.left_ms)]


async def remove_silence(namespace: Namespace, id: str) -> Json:
    """Returns what was removed, or only its id if it was corrupt. Raises `NotFound`."""
    if id.isascii() and id.isalnum():
        page = await delete_silence(namespace, id)
        if page.items or page.skipped:
            return page.items[0].as_json() if page.items else {"silenceId": id}
    raise NotFound(
        f"There is no silence {cut(id, 80)!r} in namespace {namespace.name!r}. It may have ended.",
        "`session-watchdog silence list` lists the ids.",
    )
