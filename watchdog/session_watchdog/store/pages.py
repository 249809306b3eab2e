"""What an operator's queries share. Each page is one short script, so none holds Redis up."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from agents_sdk.wire.scripts import Script

PAGE_MAX = 250
NO_TOKEN = ""

_Item = TypeVar("_Item")


def operator_script(name: str) -> Script:
    return Script(__package__, "common.lua", "operator.lua", f"{name}.lua")


class Skipped(NamedTuple):
    """A record that is corrupt, or from a later release."""

    what: str
    why: str


@dataclass(frozen=True)
class Page(Generic[_Item]):
    items: list[_Item]
    skipped: list[Skipped]
    cursor: bytes | None
    """Where the next page starts, or None after the last. It stays valid as records come and go."""


async def all_pages(
    read: Callable[[bytes | None], Awaitable[Page[_Item]]],
) -> AsyncIterator[Page[_Item]]:
    """`read` takes a cursor, or None for the first page."""
    yield (page := await read(None))
    while page.cursor is not None:
        yield (page := await read(page.cursor))
