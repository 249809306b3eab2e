"""Silences: which hangs nobody is to be notified of, and until when."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.policy import is_like
from session_watchdog.domain.places import place_of

_ANSWERS_KEPT = 4_096

_Key = tuple[str, str] | str | None


@dataclass(frozen=True)
class Matchers:
    """Every field that has values must match, with any one of them. Each takes `*` and `?`."""

    services: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def match(self, service: str, reason: str, place: str, labels: Mapping[str, str]) -> bool:
        return (
            _is_any(service, self.services)
            and _is_any(reason, self.reasons)
            and all(k in labels and _is_any(labels[k], each) for k, each in self.labels.items())
            and (not self.places or any(_is_place(place, each) for each in self.places))
        )

    def as_json(self) -> Json:
        return {
            "services": list(self.services),
            "reasons": list(self.reasons),
            "places": list(self.places),
            "labels": {name: list(values) for name, values in self.labels.items()},
        }

    @classmethod
    def parse(cls, found: Json) -> "Matchers":
        """The inverse of `as_json`. Raises `BadRecord`."""
        labels = records.optional(found, "labels", dict) or {}
        return cls(
            tuple(records.each(found, "services", str)),
            tuple(records.each(found, "reasons", str)),
            tuple(records.each(found, "places", str)),
            {name: tuple(records.each(labels, name, str)) for name in labels},
        )

    @property
    def patterns(self) -> list[str]:
        values = (value for each in self.labels.values() for value in each)
        return [*self.services, *self.reasons, *self.places, *values]


def _is_any(text: str, patterns: tuple[str, ...]) -> bool:
    return not patterns or any(is_like(text, each) for each in patterns)


def _is_place(place: str, pattern: str) -> bool:
    """Folders may be left out at the front, and the function or the line at the end."""
    line = place.rpartition(" in ")[0] or place
    forms = place, line, line.rpartition(":")[0] or line
    return any(is_like(f"/{each}", f"*/{pattern}") for each in forms)


@dataclass(frozen=True)
class Silence:
    id: str
    matchers: Matchers
    comment: str
    by: str
    created_at: str
    ends_at: str
    left_ms: int
    """When it was read."""

    def note(self) -> Json:
        """What an incident keeps of it."""
        return {"silenceId": self.id, "comment": self.comment, "by": self.by}

    def as_json(self) -> Json:
        times = {"createdAt": self.created_at, "endsAt": self.ends_at, "leftMs": self.left_ms}
        return self.note() | self.matchers.as_json() | times


class Silences:
    """Those in force. They are searched for each verdict, so a burst must not try them all."""

    def __init__(self, silences: Iterable[Silence] = ()) -> None:
        self._labels: set[str] = set()
        self._by_key: dict[_Key, list[Silence]] = {}
        for each in silences:
            self._labels.update(each.matchers.labels)
            for key in _keys(each.matchers):
                self._by_key.setdefault(key, []).append(each)
        self._cached_search = lru_cache(_ANSWERS_KEPT)(self._search)

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def covering(self, base: Json) -> Silence | None:
        """The longest lasting one that matches an event's base. Only a cause can be silenced:
        a request for a person has none, nor has news of the watchdog itself."""
        if not (self and base.get("reason")):
            return None
        labels = tuple(each for each in base["labels"].items() if each[0] in self._labels)
        place = str(place_of(base))
        return self._cached_search(base["service"] or "", base["reason"], place, labels)

    def _search(
        self, service: str, reason: str, place: str, labels: tuple[tuple[str, str], ...]
    ) -> Silence | None:
        facts, keys = (service, reason, place, dict(labels)), (None, service, *labels)
        candidates = (each for key in keys for each in self._by_key.get(key, ()))
        found = (each for each in candidates if each.matchers.match(*facts))
        return max(found, key=lambda each: (each.ends_at, each.id), default=None)


def _keys(matchers: Matchers) -> Iterable[_Key]:
    """An event can match only if it has one of these labels or services. None is any event."""

    def is_exact(patterns: tuple[str, ...]) -> bool:
        return bool(patterns) and not any("*" in each or "?" in each for each in patterns)

    for name, values in matchers.labels.items():
        if is_exact(values):
            return [(name, value) for value in values]
    return matchers.services if is_exact(matchers.services) else [None]
