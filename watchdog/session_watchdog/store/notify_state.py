"""Where `serve --notify` keeps its state: in Redis, and written only by the leader."""

from typing import NamedTuple

from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace
from session_watchdog.store.leader import Term

_NOTIFY = Script(__package__, "common.lua", "notify.lua")


class Stored(NamedTuple):
    state: bytes | None
    writer: bytes | None
    led_from: int
    """The last `seq` before this term."""


async def load_state(term: Term) -> Stored:
    return Stored(*await term.run(_NOTIFY, "load"))


async def save_state(term: Term, state: bytes, writer: bytes, seq: int) -> None:
    await term.run(_NOTIFY, "save", state, writer, seq)


async def set_state_aside(term: Term) -> None:
    await term.run(_NOTIFY, "set aside")


async def leave_alarm(namespace: Namespace) -> None:
    """For a daemon that reported an outage and then lost the lead. The leader reports its end."""
    await namespace.client.hset(namespace.keys("notify"), "alarm", 1)


async def take_alarm(term: Term) -> bool:
    return bool((await term.run(_NOTIFY, "check"))[0])
