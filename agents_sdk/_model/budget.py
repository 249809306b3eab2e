"""Limits on spending, prices and amounts, as immutable values in exact arithmetic."""

import decimal
import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, Self

AMOUNT_MAX = 10**15
# Enough for every float, and few enough that no sum ever needs rounding.
_PLACES_MAX = 400
# The host's own context may round, or trap what we do.
EXACT = decimal.Context(2 * _PLACES_MAX, Emin=-9999, Emax=9999, traps=[])

Dollars = Decimal | float | str


def whole(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name}={reprlib.repr(value)} is not a number. Give a whole number.")
    if not 0 <= value <= AMOUNT_MAX or value != int(value):
        raise ValueError(
            f"{name}={reprlib.repr(value)} cannot be counted. Give a whole number from 0 to 1e15."
        )
    return int(value)


def exact(name: str, value: object) -> Decimal:
    """A float means the decimal that it prints as: 0.1 is one tenth."""
    if isinstance(value, bool) or not isinstance(value, Decimal | int | float | str):
        raise TypeError(
            f"{name}={reprlib.repr(value)} is not an amount. Give a number, a Decimal or '0.25'."
        )
    amount = Decimal(float.__repr__(value) if isinstance(value, float) else value, EXACT)
    if not (
        amount.is_finite()
        and 0 <= amount <= AMOUNT_MAX
        and abs(int(amount.as_tuple().exponent)) <= _PLACES_MAX
    ):
        raise ValueError(
            f"{name}={reprlib.repr(value)} cannot be counted. Give a number from 0 to 1e15,"
            f" with at most {_PLACES_MAX} decimal places."
        )
    return amount.copy_abs()


@dataclass(frozen=True, init=False)
class Price:
    """What a model charges, in dollars for a million tokens.

    `cache_read` and `cache_write` are for the cached part of a prompt, which `instrument` can tell.
    """

    prompt: Decimal
    completion: Decimal
    cache_read: Decimal | None
    cache_write: Decimal | None

    def __init__(
        self,
        prompt: Dollars,
        completion: Dollars,
        *,
        cache_read: Dollars | None = None,
        cache_write: Dollars | None = None,
    ) -> None:
        for name, rate in ("cache_read", cache_read), ("cache_write", cache_write):
            object.__setattr__(self, name, None if rate is None else exact(name, rate))
        object.__setattr__(self, "prompt", exact("prompt", prompt))
        object.__setattr__(self, "completion", exact("completion", completion))


class Amounts(NamedTuple):
    tokens: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    usd: Decimal = Decimal(0)
    steps: int = 0

    @classmethod
    def checked(
        cls,
        tokens: int | None = None,
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        usd: Dollars | None = None,
        steps: int | None = None,
        price: Price | None = None,
    ) -> Self:
        """None counts as nothing, since that is what a model's client gives for unknown usage."""
        prompt = 0 if prompt_tokens is None else whole("prompt_tokens", prompt_tokens)
        completion = (
            0 if completion_tokens is None else whole("completion_tokens", completion_tokens)
        )
        total = prompt + completion if tokens is None else whole("tokens", tokens)
        if total < prompt + completion:
            raise ValueError(
                f"tokens={total} is less than its prompt and completion, {prompt + completion}."
                " It is their total: leave it out, and they are added up."
            )
        dollars = Decimal(0) if usd is None else exact("usd", usd)
        if price is not None:
            if not isinstance(price, Price):
                raise TypeError(f"price={reprlib.repr(price)} is not a Price. Pass Price(3, 15).")
            if total > prompt + completion:
                raise ValueError(
                    f"A price cannot be applied to tokens={total}, whose kind is unknown."
                    " Give prompt_tokens and completion_tokens instead."
                )
            cost = EXACT.fma(price.prompt, prompt, EXACT.multiply(price.completion, completion))
            dollars = EXACT.add(dollars, EXACT.divide(cost, 1_000_000))
        return cls(
            total, prompt, completion, dollars, 0 if steps is None else whole("steps", steps)
        )

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(
            self.tokens + other.tokens,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            EXACT.add(self.usd, other.usd),
            self.steps + other.steps,
        )

    def minus(self, other: "Amounts") -> "Amounts":
        tokens, prompt, completion, usd, steps = other
        return self.plus(Amounts(-tokens, -prompt, -completion, usd.copy_negate(), -steps))


@dataclass(frozen=True, init=False)
class Budget:
    """The most that a session and its children may spend. It is a limit, and counts nothing.

    None or `math.inf` leaves a measure unlimited. It is low from the share `low_at` of any.
    """

    tokens: int | None
    usd: Decimal | None
    steps: int | None
    low_at: Decimal

    def __init__(
        self,
        tokens: float | None = None,
        usd: Dollars | None = None,
        steps: float | None = None,
        *,
        low_at: Decimal | float = 0.8,
    ) -> None:
        for name, value, check in (
            ("tokens", tokens, whole),
            ("usd", usd, exact),
            ("steps", steps, whole),
        ):
            is_off = value is None or (isinstance(value, float) and value == math.inf)
            object.__setattr__(self, name, None if is_off else check(name, value))
        object.__setattr__(self, "low_at", exact("low_at", low_at))
        if not 0 < self.low_at <= 1:
            raise ValueError(
                f"low_at={low_at!r} is not a share of the budget. Give above 0 and up to 1."
            )


class Gauge(NamedTuple):
    """One limited measure of a budget."""

    name: str
    spent: Decimal
    limit: Decimal
    is_low: bool

    @property
    def is_over(self) -> bool:
        return self.spent > self.limit

    def __str__(self) -> str:
        if self.name == "usd":
            return f"${self.spent:f} of ${self.limit:f}"
        return f"{self.spent} of {self.limit} {self.name}"


def gauges(budget: Budget | None, spent: Amounts) -> Iterator[Gauge]:
    if budget is None:
        return
    for name in ("tokens", "usd", "steps"):
        if (limit := getattr(budget, name)) is not None:
            used, limit = Decimal(getattr(spent, name)), Decimal(limit)
            is_low = used > 0 and used >= EXACT.multiply(limit, budget.low_at)
            yield Gauge(name, used, limit, is_low)


@dataclass(frozen=True)
class Tally:
    """What a run and its children had spent when it was read.

    What is left is the least under its own budget and its parents', or None with no limit.
    """

    tokens: int
    prompt_tokens: int
    completion_tokens: int
    usd: Decimal
    steps: int
    tokens_left: int | None
    usd_left: Decimal | None
    steps_left: int | None
    low: bool
