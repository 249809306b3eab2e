"""What a search looks for, and the text that it looks in."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from agents_sdk.wire import Json

SEARCHED_CHARACTERS_MAX = 2_000
# What a sentence or a cut puts around an id.
_AROUND = "'\"`()[],.:…"
# An event's id, and a snapshot's file, are an incident's id with more around it.
_HOLDS_AN_ID = re.compile(r"(?:.*[/-])?([0-9a-f]{16,64})\.(?:json|(?:[0-9a-z]+\.)?[a-z]+_[a-z_]+)")


class Search(NamedTuple):
    words: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    """What the whole search names, if it is an id."""

    @classmethod
    def of(cls, typed: str) -> "Search":
        whole = typed.strip().casefold()
        ids = dict.fromkeys([whole, _bare(whole)] if whole else [])
        return cls(tuple(map(_bare, whole.split())), tuple(ids))

    def is_exact(self, text: str) -> bool:
        """Whether the search is one of the ids in a `searched_text`."""
        return any(f"\n{id}\n" in text for id in self.ids)


def _bare(word: str) -> str:
    word = word.strip(_AROUND) or word
    found = _HOLDS_AN_ID.fullmatch(word) if len(word) <= SEARCHED_CHARACTERS_MAX else None
    return found[1] if found else word


def searched_text(item: Json, names: Iterable[str]) -> str:
    """Each id on a line of its own, and then the named fields and the labels on one."""
    ids = item["incidentId"], item["runId"], item["traceId"], item["sessionId"]
    # As `watch` writes it.
    qualified = item["sessionId"] and f"{item['service']}/{item['sessionId']}"
    labels = (f"{name}={value}" for name, value in item["labels"].items())
    values = (str(item[name]) for name in names if item[name] is not None)
    rest = " ".join([*values, *labels]).replace("\n", " ")
    return "\n".join(["", *filter(None, (*ids, qualified)), rest])[
        :SEARCHED_CHARACTERS_MAX
    ].casefold()
