"""Reads what an object holds without running any of its code.

`getattr`, `isinstance` and even hashing a class can all call into the host, so none is used here.
"""

import struct
from collections.abc import Mapping
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

_POINTER = struct.calcsize("P")
_IMMUTABLE_TYPE = 1 << 8
_LAYOUTS_MAX = 256
_OF_TYPES = vars(type)


def about(kind: type, name: str) -> Any:
    """An attribute that every class has, such as `__mro__`, past its metaclass."""
    return _OF_TYPES[name].__get__(kind)


def module_of(kind: type) -> str:
    with suppress(AttributeError):
        if type(module := about(kind, "__module__")) is str:
            return module
    return ""


def is_built_in(kind: type) -> bool:
    """Whether it is written in C, so that its methods are not the host's."""
    return bool(about(kind, "__flags__") & _IMMUTABLE_TYPE)


def class_attribute(kind: type, name: str) -> Any:
    return next((each[name] for each in _namespaces(kind) if name in each), None)


class Layout:
    """Where the instances of one class keep their attributes."""

    def __init__(self, kind: type) -> None:
        self._dict: Any = None
        self._slots: dict[str, Any] = {}
        for namespace in _namespaces(kind):
            found = namespace.get("__dict__")
            if type(found) is GetSetDescriptorType or type(found) is MemberDescriptorType:
                self._dict = found
            if "__slots__" in namespace:
                for name, each in namespace.items():
                    if type(each) is MemberDescriptorType:
                        self._slots.setdefault(name, each)
        offsets = about(kind, "__dictoffset__"), about(kind, "__weakrefoffset__")
        pointers = len(self._slots) + sum(each > 0 for each in offsets)
        self.is_whole = (
            about(kind, "__basicsize__") <= object.__basicsize__ + pointers * _POINTER
            and not about(kind, "__itemsize__")
            and (self._dict is not None or not offsets[0])
        )
        """Whether the attributes are all that an instance holds. A file or a lock holds more."""

    def attributes(self, thing: object) -> dict[str, Any]:
        """It may be the object's own dict, and must not be changed."""
        found: dict[str, Any] = {} if self._dict is None else self._dict.__get__(thing)
        if self._slots or type(found) is not dict:
            found = dict(dict.items(found))
        for name, slot in self._slots.items():
            with suppress(AttributeError):
                found[name] = slot.__get__(thing)
        return found


# By the id of a class, which is kept so that no other can take that id.
_layouts: dict[int, tuple[type, Layout]] = {}


def attributes_of(thing: object) -> dict[str, Any]:
    kind = type(thing)
    if (known := _layouts.get(id(kind))) is None:
        if len(_layouts) >= _LAYOUTS_MAX:
            _layouts.clear()
        known = _layouts[id(kind)] = kind, Layout(kind)
    return known[1].attributes(thing)


def _namespaces(kind: type) -> list[Mapping[str, Any]]:
    return [about(each, "__dict__") for each in about(kind, "__mro__")]
