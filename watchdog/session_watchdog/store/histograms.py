"""Reads and forgets the histograms that agents keep of their healthy runs."""

import json

from agents_sdk.wire import PROTOCOL_VERSION
from agents_sdk.wire.buckets import BUCKET_MAX
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from agents_sdk.wire.scripts import Script
from session_watchdog.domain.suggestions import Histogram
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import Skipped

_PAGE_MAX = 50
_HISTOGRAMS = Script(__package__, "histograms.lua")


async def read_histograms(namespace: Namespace) -> tuple[dict[bytes, Histogram], list[Skipped]]:
    """The histograms by their stored names, and those that could not be read."""
    found, skipped = {}, []
    names = await namespace.client.zrange(namespace.keys("histograms"), 0, -1)
    for name, flat in zip(names, await _on_each(namespace, "read", names), strict=True):
        try:
            if flat:  # Or else it has just been dropped.
                found[name] = _parse(dict(zip(flat[::2], flat[1::2], strict=True)))
        except BadRecord as error:
            skipped.append(Skipped(f"histogram {name.decode(errors='replace')}", str(error)))
    return found, skipped


async def forget_histograms(namespace: Namespace, names: list[bytes]) -> None:
    await _on_each(namespace, "forget", names)


async def _on_each(namespace: Namespace, action: str, names: list[bytes]) -> list[list[bytes]]:
    replies = []
    for start in range(0, len(names), _PAGE_MAX):
        replies += await namespace.run(_HISTOGRAMS, action, *names[start : start + _PAGE_MAX])
    return replies


def _parse(fields: dict[bytes, bytes]) -> Histogram:
    if (version := records.integer(fields.get(b"v"), "v")) != PROTOCOL_VERSION:
        raise BadRecord(f"it is in protocol version {version}, which this release does not know")
    try:
        names = json.loads(fields.get(b"series", b""))
        series = dict(zip(("service", "measure", "step"), names, strict=True))
    except (ValueError, TypeError, RecursionError):
        raise BadRecord("`series` is not a list of three") from None
    counts = {int(k): records.integer(n, "count") for k, n in fields.items() if k.isdigit()}
    if not counts or max(counts) > BUCKET_MAX or min(counts.values()) < 1:
        raise BadRecord("its counts are missing or out of range")
    return Histogram(
        records.optional(series, "service", str),
        records.required(series, "measure", str),
        records.optional(series, "step", str),
        counts,
    )
