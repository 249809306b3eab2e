"""Copies what `note` is given into bounded, masked JSON.

This runs in the caller's thread: the keeper must never run a `__repr__` that might hang.
"""

import dataclasses
import itertools
import math
from collections import deque
from collections.abc import Mapping, Set

from agents_sdk._snapshot.masking import MASK, is_secret_key, shown, shown_name
from agents_sdk._snapshot.secrets.names import is_plain, is_plain_key

NOTES_MAX = 128
_TEXT_MAX = 4_096
_ITEMS_MAX = 100
_DEPTH_MAX = 8
_CHARACTERS_MAX = 32_768
_VALUE_COST = 16
_KEY_MAX = 64
_LABEL_KEYS = ("name", "Name", "key", "Key", "ParameterKey")
_VALUE_KEYS = ("value", "parametervalue")


def add_notes(notes: dict[str, object], context: Mapping[str, object]) -> None:
    for key, value in context.items():
        name = shown_name(key)
        if name in notes or len(notes) < NOTES_MAX:
            notes[name] = _Copier().entry(name, value, 0)
        else:
            notes["…"] = f"[cut: more than {NOTES_MAX} notes]"


def masked_whole(value: object) -> object:
    """With nothing cut, so the caller must have bounded its size and depth."""
    return _Copier(*[1 << 40] * 4).entry("", value, 0)


@dataclasses.dataclass
class _Copier:
    _left: int = _CHARACTERS_MAX
    _text_max: int = _TEXT_MAX
    _items_max: int = _ITEMS_MAX
    _depth_max: int = _DEPTH_MAX

    def entry(self, key: str, value: object, depth: int) -> object:
        if is_secret_key(key) and value is not None and not isinstance(value, bool):
            return MASK
        if key.lower() == "key" and type(value) is str and not is_plain_key(value):
            return MASK
        try:
            return self._copy(value, depth)
        except Exception as error:
            return f"[unreadable {type(value).__name__}: {type(error).__name__}]"

    def _text(self, text: str, size: int | None = None) -> str:
        kept = shown(text, max(min(self._text_max, self._left), 64), size)
        self._left -= len(kept)
        return kept

    def _copy(self, value: object, depth: int) -> object:
        self._left -= _VALUE_COST
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return (
                int(value) if value.bit_length() <= 128 else f"[{value.bit_length()}-bit integer]"
            )
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, bytes | bytearray):
            head = value[: 8 * self._text_max].decode(errors="replace")
            # What lies past the head is counted, and never read.
            return self._text(head, size=len(value))
        if depth >= self._depth_max:
            return "[cut: too deep]"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, Mapping):
            return self._mapping(value, depth + 1)
        if isinstance(value, list | tuple | Set | deque):
            return self._sequence(
                list(itertools.islice(value, self._items_max)), len(value), depth + 1
            )
        return self._text(str(value))

    def _mapping(self, value: Mapping[object, object], depth: int) -> dict[str, object]:
        copy: dict[str, object] = {}
        # Headers and environment variables often come as {"name": ..., "value": ...}.
        entries = itertools.islice(value.items(), self._items_max)
        labels = (item for key, item in entries if key in _LABEL_KEYS and isinstance(item, str))
        hides_value = any(is_secret_key(label[-_KEY_MAX:]) for label in labels)
        for count, (key, item) in enumerate(value.items()):
            if count >= self._items_max or self._left <= 0:
                copy["…"] = f"[cut: {len(value) - count} more]"
                break
            name = self._text(_as_key(key))
            is_hidden = hides_value and name.lower() in _VALUE_KEYS
            if hides_value and _is_label(name, item, value):
                copy[name] = self._copy(item, depth)
            else:
                copy[name] = MASK if is_hidden else self.entry(name, item, depth)
        return copy

    def _sequence(self, items: list[object], size: int, depth: int) -> list[object]:
        copy: list[object] = []
        for index, item in enumerate(items):
            if self._left <= 0:
                break
            # A secret also follows its name in a header pair and on a command line.
            before = items[index - 1] if index else None
            key = _as_key(before) if isinstance(before, str | bytes) and len(before) < 64 else ""
            copy.append(self.entry(key if size == 2 or key.startswith("-") else "", item, depth))
        return copy if len(copy) == size else [*copy, f"[cut: {size - len(copy)} more]"]


def _is_label(key: str, item: object, record: Mapping[object, object]) -> bool:
    """Whether it only names the secret that is in another field of the record."""
    if key.lower() != "key" or type(item) is not str:
        return False
    fields = map(_as_key, itertools.islice(record, _ITEMS_MAX))
    return is_plain(item) and is_secret_key(item) and any(f.lower() in _VALUE_KEYS for f in fields)


def _as_key(key: object) -> str:
    return key.decode(errors="replace") if isinstance(key, bytes) else str(key)
