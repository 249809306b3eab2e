"""What a model call costs: at the user's price, or else at the list price in genai-prices.

That package is imported at the first call that needs it. It brings its data along, and is never
asked to update it.
"""

import decimal
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from agents_sdk._model.budget import EXACT, Price
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._calls.usage import Usage

NAME_CHARACTERS_MAX = 512

_CACHED = "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens"
# As Ollama names its own copy of a model, which costs nothing like its maker's service.
_LOCAL_TAG = re.compile(r":(latest|[0-9.]+b\b.*)$")
_SHARES = decimal.Context(28, traps=[])


def cost_of(usage: Usage, asked: str, provider: str | None, terms: CallOptions) -> Decimal | None:
    """None if no price is known. `provider` is a URL or a name."""
    if not usage.rounds:
        return _cost(usage, asked, provider, terms)
    total = None
    for each in usage.rounds:
        each = replace(each, model=each.model or usage.model, tier=usage.tier)
        cost = _cost(each, each.model or asked, provider, terms) if each.is_other_model else None
        if cost is None:
            cost = _cost(each, asked, provider, terms)
        if cost is not None:
            total = EXACT.add(total or 0, cost)
    return total


def _cost(usage: Usage, asked: str, provider: str | None, terms: CallOptions) -> Decimal | None:
    # What was asked for may be a gateway's alias, or a deployment's name.
    names = [*dict.fromkeys((usage.model or asked, asked))]
    price = next(filter(None, map(terms.price_of, reversed(names))), None)
    if price is None:
        listed = _listed(usage, names, provider)
        return None if listed is None else EXACT.normalize(listed.total_price)
    prompt = _prompt_cost(price, usage, names, provider)
    return EXACT.divide(EXACT.fma(price.completion, usage.completion or 0, prompt), 1_000_000)


def _prompt_cost(price: Price, usage: Usage, names: list[str], provider: str | None) -> Decimal:
    """With no rate given for cached tokens, they cost the share that they do in the price list."""
    rest, cost = usage.prompt or 0, Decimal(0)
    read, written, for_an_hour = (usage.parts.get(each, 0) for each in _CACHED)
    for count, rate, parts in (
        (read, price.cache_read, _CACHED[:1]),
        (written - for_an_hour, price.cache_write, _CACHED[1:2]),
        (for_an_hour, price.cache_write, _CACHED[1:]),
    ):
        if count := min(count, rest):
            if rate is None:
                rate = EXACT.multiply(price.prompt, _share(parts, names, provider))
            rest, cost = rest - count, EXACT.fma(rate, count, cost)
    return EXACT.fma(price.prompt, rest, cost)


def _share(parts: tuple[str, ...], names: list[str], provider: str | None) -> Decimal:
    """What a token of this kind is listed at, as a share of a plain one."""
    plain = _listed(Usage(1), names, provider)
    if plain is None or not plain.input_price:
        return Decimal(1)
    cached = _listed(Usage(1, parts=dict.fromkeys(parts, 1)), names, provider)
    return _SHARES.divide(cached.input_price, plain.input_price)


def _listed(usage: Usage, names: list[str], provider: str | None) -> Any:
    try:
        import genai_prices
    except ImportError:  # The SDK can be installed with `redis` alone.
        return None
    counts = {"input_tokens": usage.prompt or 0, "output_tokens": usage.completion or 0}
    cached = {name: count for name, count in usage.parts.items() if name in _CACHED}
    for name, where in _lookups(names, provider):
        # Parts are refused if they overlap by an unknown amount, as cached audio does.
        for parts in usage.parts, cached, {}:
            try:
                told = genai_prices.Usage(**counts, **parts)
                with decimal.localcontext(_SHARES):
                    return genai_prices.calc_price(told, name, price_context=usage.tier, **where)
            except LookupError:
                break
            except ValueError:
                continue
    return None


def _lookups(names: list[str], provider: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """At the provider that was called. Behind a gateway, at the one that the name points to."""
    names = [each for each in names if len(each) <= NAME_CHARACTERS_MAX]
    if provider:
        where = {"provider_api_url" if "://" in provider else "provider_id": provider}
        yield from ((name, where) for name in names)
    for name in names:
        if _LOCAL_TAG.search(name):
            continue
        prefix, _, rest = name.partition("/")
        if rest:
            yield rest, {"provider_id": prefix}
        last = name.rpartition("/")[2]
        yield last, {}
        # Their names for embeddings, and for others' models, point to no provider.
        yield from ((last, {"provider_id": each}) for each in ("openai", "aws"))
