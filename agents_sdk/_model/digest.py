"""Digests a tool call, so that equal calls can be told without keeping them.

It reads only what values already hold, and runs none of their code: no iteration, property,
`repr` or pickling hook, any of which could use up a stream or fetch from a database.
"""

import dataclasses
import gc
import hashlib
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from types import MappingProxyType, MethodType, ModuleType
from typing import Any

from agents_sdk._util.static import Layout, about, class_attribute, is_built_in, module_of

DEPTH_MAX = 64
VALUES_MAX = 20_000
VALUES_MAX_IF_LIMITED = 200_000
"""For a session with `max_repeats`, which has asked for the comparison."""
BYTES_A_VALUE = 400
"""So much of a text or a buffer counts as one more value."""

_VIEWS: Any = type({}.keys()), type({}.values()), type({}.items())
_TIME_FIELDS = "hour", "minute", "second", "microsecond", "tzinfo"
_TIMES: dict[Any, Callable[[Any], object]] = {
    datetime: lambda at: (datetime.date(at), datetime.timetz(at)),
    date: date.toordinal,
    time: lambda at: [vars(time)[each].__get__(at) for each in _TIME_FIELDS],
    timedelta: timedelta.total_seconds,
    timezone: lambda zone: zone.utcoffset(None),
}

_Read = Callable[[Any], bytes]


class _Incomparable(Exception):
    """The value is too large or too deep, or its state is out of sight."""


class _Digest(bytes):
    identities: list[object]
    """What the digest names by its address, kept so that nothing else can take that address."""


class _Digester:
    def __init__(self, values_max: int) -> None:
        self.identities: list[object] = []
        self._left = values_max
        self._path: list[int] = []
        # By id, since hashing a class runs its metaclass.
        self._readers: dict[int, tuple[bytes, _Read]] = {}

    def digest(self, value: Any) -> bytes:
        self._left -= 1
        if self._left < 0 or len(self._path) > DEPTH_MAX:
            raise _Incomparable
        kind = type(value)
        # Most values are small, and stand for themselves sooner than they could be hashed.
        if kind is str and len(value) < BYTES_A_VALUE:
            return b"%a" % value
        if value is None or kind is float or (kind is int and value.bit_length() <= 64):
            return b"(%a)" % value
        if (reader := self._readers.get(id(kind))) is None:
            name, read = self._reader_of(kind)
            reader = self._readers[id(kind)] = name.encode(errors="replace") + b"\0", read
        if id(value) in self._path:
            content = b"again\0%d" % self._path.index(id(value))
        else:
            self._path.append(id(value))
            content = reader[0] + reader[1](value)
            self._path.pop()
        return b"#" + hashlib.blake2b(content, digest_size=16).digest()

    def close(self) -> None:
        """The readers refer back to it, and a cycle for each call would wake the collector."""
        self._readers.clear()

    def _reader_of(self, kind: type) -> tuple[str, _Read]:
        if content := self._content_reader(kind):
            if is_built_in(kind):
                return content
            name, read_content = content
            read_attributes = self._attribute_reader(kind, Layout(kind))
            return name, lambda value: read_content(value) + read_attributes(value)
        name, layout = about(kind, "__qualname__"), Layout(kind)
        if issubclass(kind, type | ModuleType | Enum):
            return name, self._identity
        if issubclass(kind, BaseException):
            # Its attributes tell of the occasion, such as a request's id, and not of the error.
            return name, lambda error: self.digest(vars(BaseException)["args"].__get__(error))
        if module_of(kind) in ("pathlib", "pathlib._local"):
            return name, lambda path: self.digest(str(path))
        if _may_be_lazy(kind):
            raise _Incomparable
        if layout.is_whole and kind is not object:
            return name, self._attribute_reader(kind, layout)
        return name, self._buffer if is_built_in(kind) else self._identity

    def _content_reader(self, kind: type) -> tuple[str, _Read] | None:
        """By the methods of the built-in class, which a subclass may have replaced."""
        if issubclass(kind, Enum):
            return None
        if issubclass(kind, str):
            return "str", self._text
        if issubclass(kind, bytes):
            return "bytes", lambda data: self._buffer(bytes.__bytes__(self._measured(bytes, data)))
        if kind is bytearray or kind is memoryview:
            return "bytes", self._buffer
        if any(kind is each for each in (type(None), bool, complex, range)):
            return "plain", lambda value: repr(value).encode()
        if issubclass(kind, int):
            return "int", self._integer
        if base := _first_base(kind, float, Decimal):
            return base.__name__, lambda number: base.__repr__(number).encode()
        if issubclass(kind, dict):
            return "mapping", lambda mapping: self._pairs(dict.items(mapping))
        if base := _first_base(kind, set, frozenset):
            return "set", lambda members: b"".join(sorted(self._members(base, members)))
        if base := _first_base(kind, list, tuple, deque, *_VIEWS):
            return "list", lambda members: b"".join(self._members(base, members))
        if base := _first_base(kind, *_TIMES):
            return base.__name__, lambda value: self.digest(_TIMES[base](value))
        if kind is MappingProxyType or kind is MethodType:
            return "wrapper", lambda wrapper: self.digest(gc.get_referents(wrapper))
        return None

    def _attribute_reader(self, kind: type, layout: Layout) -> _Read:
        fields = class_attribute(kind, "__dataclass_fields__")
        ignored = {
            name
            for name, each in (fields.items() if type(fields) is dict else ())
            if type(each) is dataclasses.Field and not each.compare
        }

        def read(value: object) -> bytes:
            pairs = layout.attributes(value).items()
            return self._pairs(
                [each for each in pairs if each[0] not in ignored] if ignored else pairs
            )

        return read

    def _members(self, base: Any, members: object) -> list[bytes]:
        if base.__len__(members) > self._left:
            raise _Incomparable
        return [self.digest(each) for each in base.__iter__(members)]

    def _pairs(self, pairs: Collection[tuple[object, object]]) -> bytes:
        if 2 * len(pairs) > self._left:
            raise _Incomparable
        return b"".join(sorted([self.digest(key) + self.digest(item) for key, item in pairs]))

    def _text(self, text: str) -> bytes:
        return str.encode(self._measured(str, text), errors="surrogatepass")

    def _integer(self, number: int) -> bytes:
        self._charge(size := int.bit_length(number) // 8 + 1)
        return int.to_bytes(number, size, signed=True)

    def _buffer(self, value: Any) -> bytes:
        """For a class written in C, such as an array. Anything else equals only itself."""
        try:
            view = memoryview(value)
        except (TypeError, ValueError):
            return self._identity(value)
        with view:
            if "O" in view.format:  # Addresses, which fresh objects reuse.
                return self._identity(value)
            self._charge(view.nbytes)
            return f"{view.format}{view.shape}".encode() + view.tobytes()

    def _identity(self, value: object) -> bytes:
        # A fresh object often gets the address of the last one. Its weak reference does not, and
        # keeps no file or connection open.
        token = value if type(value) is object else weakref.ref(value)
        self.identities.append(token)
        return b"%x" % id(token)

    def _measured(self, base: Any, data: Any) -> Any:
        self._charge(base.__len__(data))
        return data

    def _charge(self, size: int) -> None:
        self._left -= size // BYTES_A_VALUE
        if self._left < 0:
            raise _Incomparable


def _first_base(kind: type, *bases: type) -> Any:
    return next((each for each in bases if issubclass(kind, each)), None)


def _may_be_lazy(kind: type) -> bool:
    """The host's own container may fetch its items, so equal attributes would prove nothing."""
    bases = about(kind, "__mro__")
    return any(each is Collection for each in bases) and not any(
        each is UserDict or each is UserList or each is ChainMap for each in bases
    )


def digest_of(tool: str, args: object, result: object, is_limited: bool = False) -> object:
    """Equal for equal calls. A call that cannot be compared equals no other."""
    digester = _Digester(VALUES_MAX_IF_LIMITED if is_limited else VALUES_MAX)
    try:
        digest = _Digest(digester.digest((tool, args, result)))
    except Exception:
        return object()
    finally:
        digester.close()
    digest.identities = digester.identities
    return digest
