"""The filters of every list, on the command line and on the web."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Filter:
    """An item must match every filter that has values, with any one of them."""

    sessions: Collection[str] = ()
    services: Collection[str] = ()
    reasons: Collection[str] = ()
    statuses: Collection[str] = ()
    states: Collection[str] = ()
    outcomes: Collection[str] = ()
    places: Collection[str] = ()
    peers: Collection[str] = ()
    models: Collection[str] = ()
    labels: Mapping[str, Collection[str]] = field(default_factory=dict)
    words: Collection[str] = ()
    """A search, case-folded. The item's `text` must hold all of them."""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def select(
        self, items: Iterable[_Item], getter: Callable[[str], Callable[[Any], Any]] = itemgetter
    ) -> list[_Item]:
        """The JSON items that match. For objects with the same fields, pass `attrgetter`."""
        fields = {
            "sessionId": self.sessions,
            "service": self.services,
            "reason": self.reasons,
            "status": self.statuses,
            "state": self.states,
            "outcome": self.outcomes,
            "place": self.places,
            "peer": self.peers,
            "model": self.models,
        }
        found, text_of, labels_of = list(items), getter("text"), getter("labels")
        for word in self.words:
            found = [each for each in found if word in text_of(each)]
        for name, wanted in fields.items():
            if wanted:
                value_of = getter(name)
                found = [each for each in found if value_of(each) in wanted]
        for name, wanted in self.labels.items():
            found = [each for each in found if labels_of(each).get(name) in wanted]
        return found
