"""All that `notify` must remember, and its stored form.

The position in the log and each target's digest are saved together, so that every event is
either in a digest, sent, or still to be replayed.
"""

import json
import os
from collections import OrderedDict
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, get_args, get_origin

from agents_sdk.wire import Json
from agents_sdk.wire.judging.records import BadRecord, checked, each, required
from session_watchdog.notify.digest import Digest, News, Notice, Request
from session_watchdog.notify.pending import Pending

STATE_VERSION = 1
_EPOCHS_MAX = 10


@dataclass
class Outbox:
    """What one target has not yet received."""

    scheme: str
    unsent: Digest = field(default_factory=Digest)
    newer: Digest | None = None
    """What arrived while a message was being sent. If that succeeds, this replaces `unsent`."""

    def add(self, item: News | Request | Notice) -> None:
        self.unsent.add(item)
        if self.newer is not None:
            self.newer.add(item)


@dataclass
class State:
    namespace: str
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    reached: dict[str, int] | None = None
    """The last `seq` taken in each epoch, the latest last. None before the first subscription."""
    pending: Pending = field(default_factory=Pending)
    outboxes: dict[str, Outbox] = field(default_factory=dict)
    """By a salted hash of the target's URL."""

    def advance(self, epoch: str, seq: int) -> None:
        reached = self.reached = self.reached or {}
        reached[epoch] = max(seq, reached.get(epoch, 0))
        if len(reached) > _EPOCHS_MAX:
            del reached[next(iter(reached))]

    def set_targets(self, schemes: dict[str, str]) -> int:
        """Keeps one outbox for each target. Returns how many non-empty ones lost their target.

        A corrected URL takes over the outbox of the one that it replaces.
        """
        orphans = [outbox for key, outbox in self.outboxes.items() if key not in schemes]
        self.outboxes = {key: self.outboxes[key] for key in schemes if key in self.outboxes}
        for key, scheme in schemes.items():
            if key not in self.outboxes:
                matches = (i for i, orphan in enumerate(orphans) if orphan.scheme == scheme)
                index = next(matches, None)
                self.outboxes[key] = Outbox(scheme) if index is None else orphans.pop(index)
        return sum(bool(orphan.unsent) for orphan in orphans)

    def encode(self) -> bytes:
        by_place: dict[str, list[str]] = {}
        for incident, place in self.pending.open.items():
            by_place.setdefault(place, []).append(incident)
        targets = {
            key: {"scheme": outbox.scheme, **asdict(outbox.unsent)}
            for key, outbox in self.outboxes.items()
        }
        document = {
            "version": STATE_VERSION,
            "namespace": self.namespace,
            "salt": self.salt,
            "reached": self.reached,
            "trouble": self.pending.trouble,
            "open": by_place,
            "targets": targets,
        }
        return json.dumps(document).encode()

    @classmethod
    def decode(cls, raw: bytes) -> "State":
        try:
            document = checked(json.loads(raw), dict, "the file")
        except (ValueError, RecursionError):
            raise BadRecord("it is not a JSON object") from None
        if (version := required(document, "version", int)) != STATE_VERSION:
            raise BadRecord(f"it is in version {version}, and this release reads {STATE_VERSION}")
        by_place = required(document, "open", dict)
        open = OrderedDict((id, place) for place in by_place for id in each(by_place, place, str))
        reached = document.get("reached")
        targets = _checked(document.get("targets"), dict[str, dict], "targets")  # type: ignore[type-arg]
        return cls(
            required(document, "namespace", str),
            required(document, "salt", str),
            None if reached is None else _checked(reached, dict[str, int], "reached"),
            Pending(open, required(document, "trouble", str)),
            {key: _outbox(found) for key, found in targets.items()},
        )


def _outbox(found: Json) -> Outbox:
    unsent = _checked(found, Digest, "targets")
    return Outbox(required(found, "scheme", str), unsent)


def _checked(value: Any, hint: Any, name: str) -> Any:
    """The inverse of `asdict`. Raises `BadRecord` if the value does not have the type `hint`."""
    if is_dataclass(hint) and isinstance(hint, type):
        found = checked(value, dict, name)
        return hint(*(_checked(found.get(f.name), f.type, f.name) for f in fields(hint)))
    if get_origin(hint) is list:
        items = () if value is None else checked(value, list, name)
        return [_checked(item, get_args(hint)[0], name) for item in items]
    if get_origin(hint) is dict:
        return {
            k: _checked(v, get_args(hint)[1], name) for k, v in checked(value, dict, name).items()
        }
    return checked(value, hint, name)
