"""Reads what a model call used, in the shapes of the providers, gateways and frameworks."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from agents_sdk.integrations._calls.content import field, items

ROUNDS_MAX = 1_000

_PROMPT_DETAILS = "prompt_tokens_details", "input_tokens_details", "input_token_details"
_OUTPUT_DETAILS = "completion_tokens_details", "output_tokens_details", "output_token_details"


def _under(parents: tuple[str, ...], *names: str) -> list[str]:
    return [f"{parent}.{name}" for parent in parents for name in names]


# What may have a price of its own, by its name in genai-prices, and where it may be reported.
_PARTS = {
    "cache_read_tokens": [
        "cache_read_input_tokens",
        "prompt_cache_hit_tokens",
        "cached_tokens",
        *_under(_PROMPT_DETAILS, "cached_tokens", "cache_read"),
    ],
    "cache_write_tokens": [
        "cache_creation_input_tokens",
        *_under(_PROMPT_DETAILS, "cache_write_tokens", "cache_creation_tokens", "cache_creation"),
    ],
    "cache_write_5m_tokens": _under(
        ("cache_creation", "input_token_details"), "ephemeral_5m_input_tokens"
    ),
    "cache_write_1h_tokens": _under(
        ("cache_creation", "input_token_details"), "ephemeral_1h_input_tokens"
    ),
    "input_audio_tokens": _under(_PROMPT_DETAILS, "audio_tokens", "audio"),
    "input_image_tokens": _under(_PROMPT_DETAILS, "image_tokens"),
    "output_audio_tokens": _under(_OUTPUT_DETAILS, "audio_tokens", "audio"),
    "output_image_tokens": _under(_OUTPUT_DETAILS, "image_tokens"),
    "web_searches": ["server_tool_use.web_search_requests"],
}
# Anthropic's top-level counts cover rounds of these types, at most.
_ANSWERS = "message", "fallback_message"
_OTHER_MODELS = "advisor_message", "fallback_message"


@dataclass(frozen=True)
class Usage:
    """None is unknown: libraries give zero for what they were not told."""

    prompt: int | None = None
    """Cached tokens included."""
    completion: int | None = None
    """Reasoning included."""
    parts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    model: str | None = None
    """As the reply names it."""
    is_other_model: bool = False
    """It is not the one that was asked for, under whatever name."""
    tier: Mapping[str, str] = dataclasses.field(default_factory=dict)
    rounds: tuple[Self, ...] = ()
    """The runs of a model that it is the sum of, each of which is priced by itself."""

    @classmethod
    def read(cls, told: Any) -> "Usage":
        if not told:
            return cls()
        whole, iterations = _counts(told), items(told, "iterations")[:ROUNDS_MAX]
        if not iterations:
            return whole
        rounds, kinds = [], [field(each, "type") for each in iterations]
        for each, kind in zip(iterations, kinds, strict=True):
            model = _text(each, "model")
            rounds.append(replace(_counts(each), model=model, is_other_model=kind in _OTHER_MODELS))
        if not any(kind in _ANSWERS for kind in kinds):
            rounds.append(whole)
        elif searches := whole.parts.get("web_searches"):
            rounds[-1] = rounds[-1].plus_searches(searches)
        prompt = sum(each.prompt or 0 for each in rounds)
        completion = sum(each.completion or 0 for each in rounds)
        return cls(prompt or None, completion or None, rounds=tuple(rounds))

    def plus(self, other: "Usage") -> "Usage":
        if not (self.prompt or self.completion):
            return other
        return replace(
            self,
            prompt=(self.prompt or 0) + (other.prompt or 0) or None,
            completion=(self.completion or 0) + (other.completion or 0) or None,
            parts=Counter(self.parts) + Counter(other.parts),
        )

    def plus_searches(self, count: int) -> "Usage":
        return replace(self, parts={**self.parts, "web_searches": count}) if count else self


class Meter:
    """Gathers a reply's usage, which a stream tells in pieces. The latest count stands."""

    def __init__(self) -> None:
        self._told: Any = None
        self._model: str | None = None
        self._tier: dict[str, str] = {}
        self._searches = 0
        self.id: str | None = None
        self.is_background = False

    @property
    def usage(self) -> Usage:
        usage = Usage.read(self._told).plus_searches(self._searches)
        return replace(usage, model=self._model, tier=self._tier)

    def read_whole(self, reply: Any) -> None:
        self._told = field(reply, "usage")
        self._read_head(reply)

    def read_event(self, event: dict[str, Any]) -> None:
        is_start = event.get("type") == "message_start"
        reply = event.get("message" if is_start else "response")
        reply = reply if isinstance(reply, dict) else event
        told = event.get("usage") or reply.get("usage")
        if isinstance(told, dict):
            # At the start, the count of output tokens is a placeholder.
            early = ("output_tokens", "total_tokens") if is_start else ()
            news = {name: each for name, each in told.items() if each and name not in early}
            self._told = {**(self._told or {}), **news}
        if told or reply is not event:
            self._read_head(reply)

    def _read_head(self, reply: Any) -> None:
        self.id = _text(reply, "id") or self.id
        self._model = _text(reply, "model") or self._model
        self.is_background |= field(reply, "background") is True or (
            _text(reply, "status") == "queued"
        )
        for name in "service_tier", "speed":
            if tier := _text(reply, name) or _text(self._told, name):
                self._tier[name] = tier
        self._searches = sum(
            _text(each, "type") == "web_search_call"
            and field(each, "action", "type") in ("search", None)
            for each in items(reply, "output")
        )


def _counts(told: Any) -> Usage:
    prompt = _count(told, "prompt_tokens", "input_tokens")
    completion = _count(told, "completion_tokens", "output_tokens")
    total = _count(told, "total_tokens")
    prompt += _cached_apart(told, prompt, completion, total)
    # Some providers report reasoning only in the total.
    rest = max(total - prompt - completion, 0)
    prompt, completion = (prompt, completion + rest) if prompt else (rest, completion)
    parts = {name: _count(told, name, *paths) for name, paths in _PARTS.items()}
    # LangChain leaves the sum out when it has the writes by their lifetime.
    by_lifetime = parts.pop("cache_write_5m_tokens") + parts["cache_write_1h_tokens"]
    parts["cache_write_tokens"] = max(parts["cache_write_tokens"], by_lifetime)
    return Usage(prompt or None, completion or None, {name: n for name, n in parts.items() if n})


def _cached_apart(told: Any, prompt: int, completion: int, total: int) -> int:
    """Anthropic counts cached tokens beside the prompt. A gateway copies them, and adds them in."""
    read = _count(told, "cache_read_input_tokens")
    written = _count(told, "cache_creation_input_tokens")
    is_anthropics = not (
        _count(told, "prompt_tokens") or total or field(told, "input_tokens_details")
    )
    if is_anthropics or read > prompt or total == prompt + read + written + completion:
        return read + written
    is_write_apart = read + written > prompt or total == prompt + written + completion
    return written if is_write_apart else 0


def _count(told: Any, *paths: str) -> int:
    found = (field(told, *path.split(".")) for path in paths)
    return next((each for each in found if type(each) is int and each > 0), 0)


def _text(thing: Any, name: str) -> str | None:
    found = field(thing, name)
    return found if isinstance(found, str) else None
