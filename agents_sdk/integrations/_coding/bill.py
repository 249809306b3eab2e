"""Charges a session for a coding agent's replies, and then for what its totals add to those."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from agents_sdk._model.budget import Amounts
from agents_sdk._session.spending import spend
from agents_sdk.integrations._calls.blind_spots import report
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.prices import cost_of
from agents_sdk.integrations._calls.usage import ROUNDS_MAX, Usage

_REPLIES_KEPT_MAX = 1_000
_SHORT_PROMPT_TOKENS = 100_000


class Bill:
    def __init__(self) -> None:
        self._replies: dict[str, Amounts] = {}
        self._since_total = Amounts()

    def add_reply(self, place: Place, id: str, usage: Usage) -> None:
        """A reply may be told several times, with counts that grow."""
        paid = self._replies.pop(id, Amounts())
        due = _excess(_priced(place, usage, None), paid)
        self._replies[id] = paid.plus(due)
        if len(self._replies) > _REPLIES_KEPT_MAX:
            del self._replies[next(iter(self._replies))]
        self._since_total = self._since_total.plus(due)
        _pay(place, due)

    def add_total(self, place: Place, parts: Iterable[tuple[Usage, float | None]]) -> None:
        """All that was used since the last total, for each model, with its cost if that is told."""
        total = Amounts()
        for usage, cost in parts:
            total = total.plus(_priced(place, usage, cost, is_sum=True))
        paid, self._since_total = self._since_total, Amounts()
        _pay(place, _excess(total, paid))

    def forget_replies(self) -> None:
        """The next total comes from another process, and leaves these out."""
        self._since_total = Amounts()


def _priced(place: Place, usage: Usage, told: float | None, is_sum: bool = False) -> Amounts:
    model, cost = usage.model or "unknown", None
    if told is not None and place.terms.price_of(model) is None:
        cost = Decimal(f"{told:.9f}".rstrip("0"))  # Without the noise of a float's sums.
    elif place.terms.spend:
        cost = cost_of(_in_short_prompts(usage) if is_sum else usage, model, None, place.terms)
    budgets = (run.options.budget for run in place.scope.run.lineage())
    if cost is None and place.terms.spend and any(each and each.usd for each in budgets):
        report(
            ("price", model),
            f"Model {model!r} has no listed price, so its replies count against a budget in dollars"
            " only if the agent states their cost. Give a budget in tokens too.",
        )
    return Amounts.checked(None, usage.prompt, usage.completion, cost)


def _in_short_prompts(usage: Usage) -> Usage:
    """A long prompt costs more for each token, and a sum of short ones must not pass for one."""
    count = min((usage.prompt or 0) // _SHORT_PROMPT_TOKENS + 1, ROUNDS_MAX)
    parts = {name: each // count for name, each in usage.parts.items()}
    share = Usage((usage.prompt or 0) // count, (usage.completion or 0) // count, parts)
    return replace(usage, rounds=(share,) * count)


def _excess(amounts: Amounts, paid: Amounts) -> Amounts:
    _, prompt, completion, usd, _ = amounts.minus(paid)
    return Amounts.checked(None, max(prompt, 0), max(completion, 0), max(usd, Decimal(0)))


def _pay(place: Place, amounts: Amounts) -> None:
    if place.terms.spend and any(amounts):
        spend(place.scope, amounts)
