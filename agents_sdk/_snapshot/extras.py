"""The optional parts of a snapshot: the budget, the guarded calls and the last output."""

from agents_sdk._model.budget import Amounts, gauges
from agents_sdk._model.diagnostics import GuardedCall
from agents_sdk._model.run import Run
from agents_sdk._snapshot.masking import shown_name
from agents_sdk.wire import Json

GUARDS_MAX = 32
_NOTHING = Amounts()


def budget_part(run: Run) -> Json:
    """Dollars are text, which JSON's readers will not round."""
    spent = run.spending.spent
    if spent == _NOTHING and run.parent is None and run.options.budget is None:
        return {}
    limits = [
        {
            "sessionId": shown_name(each.options.id),
            "measure": gauge.name,
            "spent": f"{gauge.spent:f}",
            "limit": f"{gauge.limit:f}",
            "state": "exhausted" if gauge.is_over else "low" if gauge.is_low else "ok",
        }
        for each in run.lineage()
        for gauge in gauges(each.options.budget, each.spending.spent)
    ]
    if not limits and spent == _NOTHING:
        return {}
    return {
        "budget": {
            "tokens": spent.tokens,
            "promptTokens": spent.prompt_tokens,
            "completionTokens": spent.completion_tokens,
            "usd": f"{spent.usd:f}",
            "steps": spent.steps,
            "limits": limits,
        }
    }


def output_part(run: Run) -> Json:
    last_output = run.diagnostics.last_output
    return {"lastOutput": last_output()} if last_output else {}


def guards_part(family: list[Run], cuts: dict[str, int]) -> Json:
    """Calls under way come first, and then the latest."""
    calls: list[GuardedCall] = []
    for member in family:
        calls += list(member.diagnostics.guarded_calls)[::-1]
    if not calls:
        return {}
    calls.sort(key=lambda each: each.is_over)
    if len(calls) > GUARDS_MAX:
        cuts["guards"] = len(calls) - GUARDS_MAX
    return {"guards": [each.facts() for each in calls[:GUARDS_MAX]]}
