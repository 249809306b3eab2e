"""What Claude Code's lines say that it has used."""

from dataclasses import replace

from agents_sdk.integrations._calls.content import characters
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._coding.reader import number, word
from agents_sdk.wire import Json

_CHARACTERS_A_TOKEN = 4
_COUNTS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}


def usage_of_unstreamed(message: Json) -> Usage:
    """Its count of output tokens is a placeholder, so until the total its text stands in."""
    usage = Usage.read(message.get("usage"))
    said = characters(message.get("content")) // _CHARACTERS_A_TOKEN
    return replace(usage, completion=max(usage.completion or 0, said), model=word(message, "model"))


def totals_in(result: Json, model: str, cost_before: float) -> list[tuple[Usage, float | None]]:
    """Since the result before. `total_cost_usd` also counts the past of a resumed session."""
    by_model = result.get("model_usage_since_last_result")
    if by_model is None:
        cost = number(result, "total_cost_usd")
        usage = replace(Usage.read(result.get("usage")), model=model)
        return [(usage, max(cost - cost_before, 0) if cost else None)]
    return [
        (
            replace(Usage.read({new: told.get(old) for new, old in _COUNTS.items()}), model=name),
            number(told, "costUSD") or None,
        )
        for name, told in by_model.items()
    ]
