"""What the real clients' and frameworks' calls are charged, by what their servers report."""

import decimal
import sys
from decimal import Decimal

import genai_prices
import pytest

from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._calls.prices import cost_of
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import ModelWatch
from integrations.scripting import run_scripted

# List prices for a million tokens. gpt-4o: 2.5 in, 1.25 cached, 10 out. Sonnet: 3 in, 0.3 cached,
# 3.75 written, 6 written for an hour, 15 out. Opus: 5 in, 25 out. Haiku caches at a tenth.
GPT, SONNET, OPUS = "gpt-4o", "claude-sonnet-4-5", "claude-opus-4-5"
LITELLM = {
    "prompt_tokens": 9000,
    "completion_tokens": 100,
    "total_tokens": 9100,
    "cache_read_input_tokens": 8000,
}
HIDDEN = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 3020}
PLAIN = {"input_tokens": 1000, "output_tokens": 100}
CACHED = {**PLAIN, "cache_read_input_tokens": 8000, "cache_creation_input_tokens": 2000}
HOUR = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 1000}
RESPONSE = {
    **PLAIN,
    "total_tokens": 1100,
    "input_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 50},
}
ROUNDS = [
    {"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000},
    {"type": "advisor_message", "model": OPUS, "input_tokens": 2000, "output_tokens": 200},
    {"type": "message", "input_tokens": 100_000, "output_tokens": 100},
]
ITERATED = {"input_tokens": 100_000, "output_tokens": 100, "iterations": ROUNDS}
TEXT = {"type": "output_text", "text": "Hi.", "annotations": []}
OUTPUT = [{"type": "message", "id": "m", "role": "assistant", "content": [TEXT]}]


def whole(via, model, usage, /, **head):
    return {"via": via, "model": model, "json": {"usage": usage, **head}}


def chunks(model, usage):
    return {"via": "chat", "model": model, "events": [{"choices": [], "usage": usage}]}


def message_events(model, first, last):
    events = [
        {"type": "message_start", "message": {"usage": {**first, "output_tokens": 1}}},
        {"type": "message_delta", "delta": {}, "usage": last},
        {"type": "message_stop"},
    ]
    return {"via": "messages", "model": model, "events": events}


def response(id, status="completed", background=True, model=GPT):
    done = {"usage": RESPONSE, "output": OUTPUT} if status in ("completed", "cancelled") else {}
    head = {"id": id, "object": "response", "created_at": 1, "model": model, "output": []}
    return {**head, "status": status, "background": background, **done}


def polled(via, status="completed", model=GPT, served=GPT):
    id = f"{via}-{status}-{model}"
    calls = [{"via": "background", "json": response(id, "queued", model=served)}]
    for each in "in_progress", status, status:
        calls.append({"via": via, "json": response(id, each, model=served)})
    return {"model": model, "calls": calls}


def response_events(via, id, *statuses):
    events = [{"type": f"response.{each}", "response": response(id, each)} for each in statuses]
    return {"via": via, "events": events}


# Prompt tokens, completion tokens, and millionths of a dollar.
CASES = {
    "gateway": (whole("chat", SONNET, LITELLM), 9000, 100, 6900),
    "gateway, streamed": (chunks(f"anthropic/{SONNET}", LITELLM), 9000, 100, 6900),
    "reasoning in the total": (whole("chat", GPT, HIDDEN), 10, 3010, 30_125),
    "reasoning in the total, streamed": (chunks(GPT, HIDDEN), 10, 3010, 30_125),
    "cache beside the prompt": (whole("messages", SONNET, CACHED), 11_000, 100, 14_400),
    "cache only in the first event": (message_events(SONNET, CACHED, PLAIN), 11_000, 100, 14_400),
    "cache for an hour": (
        whole("messages", SONNET, {**CACHED, "cache_creation": HOUR}),
        *(11_000, 100, 16_650),
    ),
    "searches": (
        whole("messages", SONNET, {**PLAIN, "server_tool_use": {"web_search_requests": 2}}),
        *(1000, 100, 24_500),
    ),
    "iterations": (whole("messages", SONNET, ITERATED), 252_000, 3300, 811_500),
    "iterations, streamed": (message_events(SONNET, PLAIN, ITERATED), 252_000, 3300, 811_500),
    "bedrock": (
        whole("bedrock", f"global.anthropic.{SONNET}-20250929-v1:0", PLAIN),
        1000,
        100,
        4500,
    ),
    "alias": (whole("responses", "prod", RESPONSE, model=GPT), 1000, 100, 2500),
    "tier": (whole("responses", "gpt-5", PLAIN, service_tier="flex"), 1000, 100, 1125),
    "embeddings": (
        whole("embeddings", "text-embedding-3-small", {"prompt_tokens": 1000}, data=[{}]),
        *(1000, 0, 20),
    ),
    "own price": (whole("responses", "o3", PLAIN, model="o3-2025-04-16"), 1000, 100, 110_000),
    "own price, listed share": (whole("chat", "claude-haiku-4-5", LITELLM), 9000, 100, 20_000),
    "own price, not listed": (whole("chat", "mine", LITELLM), 9000, 100, 9200),
    "own cache prices": (whole("messages", "mine-cached", CACHED), 11_000, 100, 11_200),
    "no price": (whole("chat", "unheard-of", LITELLM), 9000, 100, 0),
    **{
        via: (polled(via), 1000, 100, 2500)
        for via in ("poll", "raw_poll", "lazy_poll", "async_poll")
    },
    "cancelled": (polled("cancel", "cancelled"), 1000, 100, 2500),
    "polled at own price": (polled("poll", model="mine"), 1000, 100, 800),
    "started elsewhere": ({"via": "poll", "model": GPT, "json": response("far")}, 1000, 100, 2500),
    "only stored": (
        {"via": "poll", "model": GPT, "json": response("old", background=False)},
        *(0, 0, 0),
    ),
    "stream taken up again": (
        {
            "model": GPT,
            "calls": [
                response_events("background", "cut", "queued", "in_progress"),
                response_events("poll", "cut", "completed"),
                {"via": "poll", "json": response("cut")},
            ],
        },
        *(1000, 100, 2500),
    ),
    **{
        via: ({"via": via, "model": GPT, "json": response(via, background=False)}, 1000, 100, 2500)
        for via in ("langchain", "pydantic_ai")
    },
    "pydantic_ai polls": (
        {
            "via": "pydantic_ai_background",
            "model": GPT,
            "json": response("ai", "queued"),
            "then": [{"json": response("ai")}],
        },
        *(1000, 100, 2500),
    ),
    "langchain's own": (
        {
            "via": "langchain_own",
            "model": GPT,
            "json": {**PLAIN, "total_tokens": 1100, "input_token_details": {"cache_read": 800}},
        },
        *(1000, 100, 2500),
    ),
    "pydantic_ai's own": (
        {"via": "pydantic_ai_own", "model": GPT, "json": {**PLAIN, "cache_read_tokens": 800}},
        *(1000, 100, 2500),
    ),
}


def test_each_call_is_charged_what_its_provider_bills(shared_redis, namespace):
    calls = {name: case[0] for name, case in CASES.items()}
    found, log = run_scripted("billed_calls.py", calls, shared_redis.url, namespace)
    bills = {
        name: (*tokens, Decimal(usd) * 10**6) for name, (*tokens, usd) in found["bills"].items()
    }
    assert bills == {name: case[1:] for name, case in CASES.items()}, log
    unexpected = [each for each in found["blind_spots"] if "reported no usage" not in each]
    assert len(unexpected) == 1 and "'unheard-of' has no price" in unexpected[0]


@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ({**LITELLM, "total_tokens": None}, (9000, 100)),
        ({**LITELLM, "prompt_tokens": 1000}, (9000, 100)),
        ({**LITELLM, "prompt_tokens": 1000, "total_tokens": 1100}, (9000, 100)),
        ({**LITELLM, "total_tokens": 17_100}, (17_000, 100)),
        ({**LITELLM, "cache_creation_input_tokens": 500}, (9000, 100)),
        ({**LITELLM, "cache_creation_input_tokens": 5000}, (14_000, 100)),
        ({**RESPONSE, "cache_read_input_tokens": 800}, (1000, 100)),
        ({**PLAIN, "cache_read_input_tokens": 800}, (1800, 100)),
        ({**PLAIN, "total_tokens": 5}, (1000, 100)),
        ({**PLAIN, "iterations": ROUNDS[:1]}, (151_000, 3100)),
        ({"total_tokens": 7}, (7, None)),
        ({"prompt_tokens": "9", "completion_tokens": -1, "iterations": [3]}, (None, None)),
    ],
)
def test_each_token_counts_once(told, expected):
    usage = Usage.read(told)
    assert (usage.prompt, usage.completion) == expected


@pytest.mark.parametrize(
    ("model", "provider", "usd"),
    [
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1/", "0.59"),
        ("llama-3.3-70b-versatile", "groq", "0.59"),
        ("groq/llama-3.3-70b-versatile", "http://gateway/", "0.59"),
        ("models/gemini-2.5-flash", "google_genai", "0.3"),
        ("azure/gpt-4o", None, "2.5"),
        ("deepseek-r1:8b", "http://localhost:11434/v1/", None),
    ],
)
def test_the_price_is_that_of_the_provider_that_serves_the_model(model, provider, usd):
    with decimal.localcontext(prec=1, traps=[decimal.Inexact]):
        cost = cost_of(Usage(1_000_000), model, provider, CallOptions())
    assert cost == (usd and Decimal(usd))


def test_parts_that_do_not_add_up_are_left_out():
    assert cost_of(
        Usage(1000, parts={"cache_read_tokens": 2000}), GPT, None, CallOptions()
    ) == Decimal("0.0025")


def test_without_the_price_list_there_is_no_price(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert cost_of(Usage(1000), GPT, None, CallOptions()) is None


def test_an_abort_waits_until_a_call_is_priced(idle_stack, monkeypatch):
    calculate, shields = genai_prices.calc_price, []

    def seen(*args, **kwargs):
        shields.append(len(s._run.abort.shields))
        return calculate(*args, **kwargs)

    monkeypatch.setattr(genai_prices, "calc_price", seen)
    with idle_stack.watchdog().session() as s:
        watch = ModelWatch(Place(s._run.root, "openai", CallOptions()), GPT, "Hello.")
        watch.usage = Usage(1000)
        watch.pay(None)
        assert (shields, s._run.abort.shields, s.budget.usd) == ([1], {}, Decimal("0.0025"))
