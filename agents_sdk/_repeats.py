"""Finds a cycle of identical calls with identical results, in constant memory."""

import dataclasses
import hashlib
import weakref
from collections import deque
from collections.abc import Mapping, Set, ValuesView

CYCLE_MAX = 5
WARN_AT_TURN = 4
_DEPTH_MAX = 64
_VALUES_MAX = 1_000_000


class _Incomparable(Exception):
    """The value is too large or too deep to be compared."""


class _Digest(bytes):
    identities: list[object]
    """What the digest names by its address, kept so that nothing else can take that address."""


class _Digester:
    def __init__(self) -> None:
        self.identities: list[object] = []
        self._left = _VALUES_MAX
        self._path: list[int] = []

    def digest(self, value: object) -> bytes:
        self._left -= 1
        if self._left < 0 or len(self._path) > _DEPTH_MAX:
            raise _Incomparable
        if isinstance(value, str):
            kind, content = "str", value.encode(errors="surrogatepass")
        elif isinstance(value, bytes | bytearray | memoryview):
            kind, content = "bytes", bytes(value)
        elif value is None or isinstance(value, bool | float):
            kind, content = "plain", repr(value).encode()
        elif isinstance(value, int):
            kind, content = "int", hex(value).encode()
        elif id(value) in self._path:
            kind, content = "again", b"%d" % self._path.index(id(value))
        else:
            self._path.append(id(value))
            kind, content = self._compound(value)
            self._path.pop()
        return hashlib.blake2b(kind.encode() + b"\0" + content, digest_size=16).digest()

    def _compound(self, value: object) -> tuple[str, bytes]:
        if isinstance(value, Mapping):
            pairs = (self.digest(key) + self.digest(item) for key, item in value.items())
            return "mapping", b"".join(sorted(pairs))
        if isinstance(value, Set):
            return "set", b"".join(sorted(map(self.digest, value)))
        if isinstance(value, list | tuple | deque | ValuesView):
            return "list", b"".join(map(self.digest, value))
        if type(value) is object:
            return "object", self._identity(value)
        kind = type(value).__qualname__
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [field.name for field in dataclasses.fields(value) if field.compare]
            return kind, self.digest([getattr(value, name) for name in fields])
        try:
            # Unlike a repr, the pickled state neither abbreviates nor holds an address.
            state = value.__reduce_ex__(4)
        except TypeError:
            text = repr(value)
            # A fresh object often gets the address of the last one. Its weak reference does not.
            identity = self._identity(weakref.ref(value)) if f"{id(value):x}" in text else b""
            return kind, self.digest(text) + identity
        if isinstance(state, str):
            return kind, self.digest(state)
        return kind, self.digest([*state[1:3], *(list(part or ()) for part in state[3:5])])

    def _identity(self, token: object) -> bytes:
        self.identities.append(token)
        return b"%x" % id(token)


def digest_of(tool: str, args: object, result: object) -> object:
    """Equal for equal calls. A call that cannot be compared equals no other."""
    digester = _Digester()
    try:
        digest = _Digest(digester.digest((tool, args, result)))
    except Exception:
        return object()
    digest.identities = digester.identities
    return digest


@dataclasses.dataclass(frozen=True)
class Repetition:
    turns: int
    tools: tuple[str, ...]
    at: float
    place: str | None


class Repeats:
    """`turns` is how often the latest cycle has gone round, and `tools` are its calls."""

    def __init__(self) -> None:
        self._recent: deque[tuple[object, str]] = deque(maxlen=CYCLE_MAX)
        # For each length of cycle, how many calls in a row equalled the one that far back.
        self._matched = [0] * CYCLE_MAX
        self.calls = self.turns = 0
        self.tools: tuple[str, ...] = ()

    def add(self, tool: str, digest: object) -> None:
        earlier = [seen for seen, _ in reversed(tuple(self._recent))]
        self._recent.append((digest, tool))
        self.calls += 1
        turns, length = 1, 1
        for back, seen in enumerate(earlier):
            self._matched[back] = self._matched[back] + 1 if seen == digest else 0
            if (found := self._matched[back] // (back + 1) + 1) > turns:
                turns, length = found, back + 1
        self.tools = tuple(name for _, name in tuple(self._recent)[-length:])
        self.turns = turns
