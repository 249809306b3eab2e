"""Stores and reads the silences of a namespace."""

from datetime import UTC, datetime

from agents_sdk.wire import Json, encode
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain import events
from session_watchdog.domain.silences import Matchers, Silence
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import NO_TOKEN, Page, Skipped, operator_script

SILENCES_MAX = 1_000
_VERSION = 1

_SILENCES = operator_script("silences")


async def read_silences(namespace: Namespace) -> Page[Silence]:
    """All that are in force."""
    return await _run(namespace, "list")


async def store_silence(namespace: Namespace, id: str, ms: int, facts: Json) -> Silence | None:
    """None if there is no room. If the id is taken, that silence stands and is returned."""
    page = await _run(namespace, "add", id, ms, encode({"v": _VERSION, **facts}), SILENCES_MAX)
    return next(iter(page.items), None)


async def delete_silence(namespace: Namespace, id: str) -> Page[Silence]:
    """The page has the one that was removed, if any."""
    return await _run(namespace, "remove", id)


async def _run(namespace: Namespace, *arguments: str | int) -> Page[Silence]:
    now_ms, flat = await namespace.run(_SILENCES, NO_TOKEN, *arguments)
    page: Page[Silence] = Page([], [], None)
    for id, record in zip(flat[::2], flat[1::2], strict=True):
        try:
            page.items.append(_parsed(id, record, now_ms))
        except BadRecord as error:
            page.skipped.append(Skipped(f"silence {id.decode(errors='replace')}", str(error)))
    return page


def _parsed(id: bytes, record: bytes, now_ms: int) -> Silence:
    end, start, text = record.split(b" ", 2)  # The script has checked this much.
    facts = records.decode(text)
    if (version := records.required(facts, "v", int)) != _VERSION:
        raise BadRecord(f"it is in version {version}; upgrade session-watchdog")
    if not (matchers := Matchers.parse(facts)).patterns:
        raise BadRecord("it does not say what it matches")
    comment, by = (records.required(facts, name, str) for name in ("comment", "by"))
    times = _time(start), _time(end), int(end) - now_ms
    return Silence(records.token(id, "silence"), matchers, comment, by, *times)


def _time(ms: bytes) -> str:
    try:
        return events.timestamp(datetime.fromtimestamp(int(ms) / 1000, UTC))
    except (ValueError, OverflowError, OSError):
        raise BadRecord("its time is out of range") from None
