"""The repetition detector, against a plain model of it."""

import dataclasses
import datetime
import decimal
import threading
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk._repeats import Repeats, digest_of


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


def test_an_iterator_is_not_consumed_and_nothing_raises():
    class Hostile:
        def __reduce_ex__(self, protocol):
            raise RuntimeError

    items, lock = (n for n in range(3)), threading.Lock()
    assert digest_of("tool", lock, None) == digest_of("tool", lock, None)
    assert digest_of("tool", Hostile(), None) != digest_of("tool", Hostile(), None)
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
