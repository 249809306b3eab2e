"""The repetition detector, against a plain model of it."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import io
import pathlib
import threading
import types
import uuid
import weakref
from collections.abc import Mapping

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk._model.digest import BYTES_A_VALUE, VALUES_MAX, VALUES_MAX_IF_LIMITED, digest_of
from agents_sdk._model.repeats import Repeats


def turns_by_brute_force(calls):
    best = 1
    for length in range(1, 6):
        turns = 1
        while calls[-length * (turns + 1) :] == calls[-length:] * (turns + 1):
            turns += 1
        best = max(best, turns)
    return best


@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=6), st.integers(1, 6)), max_size=6))
def test_turns_match_a_brute_force_count(stretches):
    repeats, calls = Repeats(), []
    for call in "".join(cycle * turns for cycle, turns in stretches):
        calls.append(call)
        repeats.add(call, digest_of(call, None, None))
        assert repeats.turns == turns_by_brute_force(calls)


@dataclasses.dataclass
class Query:
    text: str


class Plain:
    def __init__(self, value):
        self.value = value


class Abbreviated(Plain):
    def __repr__(self):
        return "[1, 2, ...]"


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class Stamped:
    value: int
    at: object = dataclasses.field(default_factory=object, compare=False)


class Tagged(list):
    def __init__(self, tag):
        self.tag = tag


Colour = enum.Enum("Colour", "RED GREEN")


def circular(value):
    items = [value]
    items.append(items)
    return items


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"a": 1, "b": {"c": [n]}},
        lambda n: {n, "x", None},
        lambda n: 10**5000 + n,
        lambda n: f"\ud800{n}",
        lambda n: bytes([n]),
        lambda n: memoryview(bytes([n])),
        lambda n: {"a": n}.values(),
        lambda n: Query(str(n)),
        lambda n: types.SimpleNamespace(value=n),
        lambda n: datetime.date(2026, 1, n),
        lambda n: decimal.Decimal(n),
        lambda n: ValueError(n),
        lambda n: [print, len][n - 1],
        lambda n: [test_dict_order_is_ignored, circular][n - 1],
        lambda n: [Query, Plain][n - 1],
        lambda n: datetime.datetime(2026, 1, 1, n, tzinfo=datetime.UTC),
        lambda n: datetime.timedelta(n),
        lambda n: pathlib.Path(str(n)),
        lambda n: uuid.UUID(int=n),
        lambda n: array.array("d", [n]),
        lambda n: collections.OrderedDict(a=n),
        lambda n: collections.UserDict(a=n),
        lambda n: types.MappingProxyType({"a": n}),
        lambda n: -n / 3,
        range,
        Colour,
        Slotted,
        Stamped,
        Tagged,
        Plain,
        Abbreviated,
        circular,
    ],
)
def test_equal_values_match_and_different_ones_do_not(make):
    assert digest_of("tool", make(1), None) == digest_of("tool", make(1), None)
    assert digest_of("tool", make(1), None) != digest_of("tool", make(2), None)
    assert digest_of("tool", None, make(1)) != digest_of("tool", None, make(2))


def test_dict_order_is_ignored():
    left, right = {"a": 1, 2: {"x": 1, "y": 2}}, {2: {"y": 2, "x": 1}, "a": 1}
    assert digest_of("tool", left, None) == digest_of("tool", right, None)


def test_boundaries_and_types_count():
    values = [["ab"], ["a", "b"], [["a"], "b"], 1, "1", 1.5, True, None, {}, []]
    assert len({digest_of("tool", each, None) for each in values}) == len(values)


def test_an_iterator_is_not_consumed():
    items, lock = (n for n in range(3)), threading.Lock()
    assert digest_of("tool", lock, None) == digest_of("tool", lock, None)
    digest_of("tool", items, None)
    assert list(items) == [0, 1, 2]


@pytest.mark.parametrize(
    "make", [lambda n: (c for c in str(n)), lambda n: lambda: n, lambda _: object()]
)
def test_fresh_opaque_results_never_match_though_they_reuse_an_address(make):
    # Outside the `assert`, which would keep each result alive and so at an address of its own.
    digests = [digest_of("tool", None, make(n)) for n in range(20)]
    assert len(set(digests)) == 20
    same = make(0)
    assert digest_of("tool", same, None) == digest_of("tool", same, None)


HOOKS = [
    "__getattribute__", "__getattr__", "__reduce__", "__reduce_ex__", "__getstate__", "__repr__",
    "__str__", "__iter__", "__len__", "__getitem__", "__bool__", "__eq__", "__hash__", "__index__",
    "__bytes__", "__buffer__", "items", "keys", "encode",
]  # fmt: skip


@pytest.mark.parametrize(
    "base", [object, Mapping, dict, list, tuple, set, str, bytes, bytearray, int, float, Exception]
)
def test_none_of_a_values_code_runs(base):
    ran = []

    def spies(*names):
        return {name: lambda *_, name=name: ran.append(name) for name in names}

    meta = type("Meta", (type(base),), {})
    properties = {name: property(spy) for name, spy in spies("__class__", "__dict__").items()}
    value = meta("Spy", (base,), spies(*HOOKS) | properties)()
    for name, spy in spies("__getattribute__", "__hash__", "__eq__").items():
        setattr(meta, name, spy)
    digests = [digest_of("tool", None, {"rows": [value]}) for _ in range(2)]
    for name in ("__getattribute__", "__hash__", "__eq__"):
        delattr(meta, name)
    assert ran == []
    # The items of a lazy mapping are out of sight, and may differ.
    assert (digests[0] == digests[1]) is (base is not Mapping)


def test_a_file_is_neither_read_nor_kept_open():
    file = io.BytesIO(b"body")
    digest, alive = digest_of("tool", None, Plain(file)), weakref.ref(file)
    assert digest != digest_of("tool", None, Plain(io.BytesIO(b"other")))
    assert file.read() == b"body"
    del file
    assert alive() is None


@pytest.mark.parametrize(
    "make", [lambda size: [0] * size, lambda size: "x" * (size * BYTES_A_VALUE)]
)
@pytest.mark.parametrize(
    ("most", "is_limited"), [(VALUES_MAX, False), (VALUES_MAX_IF_LIMITED, True)]
)
def test_a_call_past_the_limit_is_unlike_any_other(make, most, is_limited):
    for size, is_compared in ((most - 4, True), (most, False)):
        first, second = (digest_of("tool", None, make(size), is_limited) for _ in range(2))
        assert (first == second) is is_compared
