"""What `Watchdog.instrument` was asked for."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Self, TypeVar

from agents_sdk._model.budget import Price
from agents_sdk._session.session import WAIT_TIMEOUT_DEFAULT
from agents_sdk._util import checks

NAMES_MAX = 1_000

_T = TypeVar("_T")


@dataclass(frozen=True)
class CallOptions:
    """A limit that is None leaves the enclosing idle limit in force."""

    first_token: float | None = None
    token_gap: float | None = None
    tool: float | None = None
    tools: Mapping[str, float] = field(default_factory=dict)
    human: float = WAIT_TIMEOUT_DEFAULT
    prices: Mapping[str, Price] = field(default_factory=dict)
    spend: bool = True

    @classmethod
    def checked(
        cls,
        first_token: float | None = None,
        token_gap: float | None = None,
        tool: float | None = None,
        tools: Mapping[str, float] | None = None,
        human: float | None = None,
        prices: Mapping[str, Price] | None = None,
        spend: bool = True,
    ) -> Self:
        limits = _by_name("tools", tools, "{'search': 30}")
        prices = _by_name("prices", prices, "{'my-model': Price(3, 15)}")
        for name, price in prices.items():
            if not isinstance(price, Price):
                raise TypeError(
                    f"prices[{name!r}]={reprlib.repr(price)} is not a Price. Pass Price(3, 15)."
                )
        return cls(
            _limit("first_token", first_token),
            _limit("token_gap", token_gap),
            _limit("tool", tool),
            {name: checks.seconds(f"tools[{name!r}]", each) for name, each in limits.items()},
            _limit("human", human) or WAIT_TIMEOUT_DEFAULT,
            prices,
            bool(spend),
        )

    def tool_limit(self, name: str) -> float | None:
        return _matching(self.tools, name) or self.tool

    def price_of(self, model: str) -> Price | None:
        return _matching(self.prices, model)


def _limit(name: str, value: float | None) -> float | None:
    return None if value is None else checks.seconds(name, value)


def _by_name(option: str, given: Mapping[str, _T] | None, example: str) -> dict[str, _T]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{option}={reprlib.repr(given)} is not a mapping. Pass {example}.")
    if len(given) > NAMES_MAX:
        raise ValueError(
            f"{option} takes at most {NAMES_MAX} names, not {len(given)}."
            " Cover several with a pattern, such as 'search_*'."
        )
    return {checks.text(f"name in {option}", name): each for name, each in given.items()}


def _matching(table: Mapping[str, _T], name: str) -> _T | None:
    if name in table:
        return table[name]
    return next((each for pattern, each in table.items() if fnmatchcase(name, pattern)), None)
