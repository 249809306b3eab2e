"""An operator's orders to agents: sending them, reading their progress, and withdrawing them."""

import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from agents_sdk.wire import Json, encode
from agents_sdk.wire.judging.records import Run
from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import NO_TOKEN, PAGE_MAX, operator_script

Action = Literal["abort", "snapshot"]

_ORDER, _PROGRESS, _WITHDRAW = map(operator_script, ("order", "progress", "withdraw"))
_PAGES_A_READ_MAX = 40


@dataclass(eq=False)
class Order:
    run: Run
    action: Action
    summary: str
    subject: str = field(default_factory=lambda: os.urandom(10).hex())
    """The id of the incident that an abort opens, and of the snapshot."""
    is_repeat: bool = False
    """The agent has acted on an earlier order with this subject, so this one is not sent."""
    attempt: str = ""
    """Tells apart the commands of one subject, so that each sender withdraws only its own."""
    beat_before: str = ""
    """The number of the holder's last beat before this was sent."""
    by: str | None = None
    """Who gave it."""

    def for_script(self) -> Json:
        id = f"{self.subject}.{self.action}{self.attempt}"
        command = {
            "id": id,
            "incident": self.subject,
            "run": self.run.number,
            "action": self.action,
            "cause": {"reason": "operator", "summary": self.summary, "by": self.by},
            "snapshot": True,
            "opens": True,
        }
        return {
            "holder": self.run.holder.id,
            "run": self.run.number,
            "id": id,
            "subject": self.subject,
            "body": encode(command),
            "number": self.beat_before,
        }


class Progress(NamedTuple):
    is_unacknowledged: bool
    is_live: bool
    is_silent: bool
    has_acted: bool


class Tail:
    """Reads the entries added to a stream since an order was sent."""

    def __init__(self, namespace: Namespace, stream: str, last_id: bytes) -> None:
        self._client, self._key, self._last_id = namespace.client, namespace.keys(stream), last_id

    async def read(self) -> AsyncIterator[dict[bytes, bytes]]:
        for _ in range(_PAGES_A_READ_MAX):
            entries = await self._client.xrange(self._key, b"(" + self._last_id, "+", PAGE_MAX)
            for self._last_id, fields in entries:
                yield fields
            if len(entries) < PAGE_MAX:
                return


class Sent(NamedTuple):
    results: list[str]
    """For each order: `sent`, or why not: `ended` or `silent`."""
    reports: Tail
    events: Tail


async def _in_batches(namespace: Namespace, script: Script, orders: Sequence[Order]) -> list[Any]:
    batches = (orders[start : start + PAGE_MAX] for start in range(0, len(orders), PAGE_MAX))
    return [
        await namespace.run(script, NO_TOKEN, encode([each.for_script() for each in batch]))
        for batch in batches
    ]


async def send(namespace: Namespace, orders: Sequence[Order]) -> Sent:
    replies = await _in_batches(namespace, _ORDER, orders) or [
        await namespace.run(_ORDER, NO_TOKEN, "[]")
    ]
    results = [each for _, _, batch in replies for each in batch]
    for order, (_, *beat) in zip(orders, results, strict=True):
        order.beat_before = b"".join(beat).decode(errors="replace")
    return Sent(
        [each[0].decode() for each in results],
        Tail(namespace, "reports", replies[0][0]),
        Tail(namespace, "events", replies[0][1]),
    )


async def progress(namespace: Namespace, orders: Sequence[Order]) -> list[Progress]:
    replies = await _in_batches(namespace, _PROGRESS, orders)
    return [Progress(*map(bool, each)) for batch in replies for each in batch]


async def withdraw(namespace: Namespace, orders: Sequence[Order]) -> list[bool]:
    """For each, whether it is certain that its holder will never act on it."""
    replies = await _in_batches(namespace, _WITHDRAW, orders)
    return [bool(each) for batch in replies for each in batch]
