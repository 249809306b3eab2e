"""Bedrock's deltas come as dictionaries, and are read by their shape as bytes are."""

import json
import random
from types import SimpleNamespace

import pytest

from agents_sdk._model.run import Holder, Options, Run, current
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._calls.wrappers import around_items
from agents_sdk.integrations._clients import bedrock, streams
from integrations.model_server import LOOP, Messages
from integrations.test_output import ASKED, AWKWARD, PROSE


def converse(thoughts, words, pieces):
    def deltas(index, made):
        return [{"contentBlockDelta": {"delta": each, "contentBlockIndex": index}} for each in made]

    start = {"toolUse": {"toolUseId": "1", "name": "write"}}
    return [
        *deltas(0, ({"reasoningContent": {"text": each}} for each in thoughts)),
        *deltas(1, ({"text": each} for each in words)),
        {"contentBlockStart": {"start": start, "contentBlockIndex": 2}},
        *deltas(2, ({"toolUse": {"input": each}} for each in pieces)),
        {"metadata": {"usage": {"inputTokens": 3, "outputTokens": 5}}},
    ]


def invoke(thoughts, words, pieces):
    events = Messages(ASKED, has_usage=True).events(thoughts, words, ["write"], pieces)
    return [{"chunk": {"bytes": json.dumps(each).encode()}} for each in events]


def listen(kind, items):
    """Returns the watch, and for how long it had been quiet before each item."""
    clock, quiet = SimpleNamespace(now=0.0), []
    run = Run(Holder(lambda: clock.now, lambda: None), Options("test", idle=60))
    run.open(None)
    watch = kind(Place(run.root, "bedrock", CallOptions(spend=False)), "model", "")

    def read():
        for item in items:
            assert current.get() is watch.call and watch.call.is_entered
            clock.now += 0.001
            quiet.append(clock.now - watch.call.last)
            yield item

    stream, token = streams.OpenStream(watch, read, is_async=False), current.set(run.root)
    assert list(around_items(read, lambda: stream)()) == items
    assert current.get() is run.root and not run.scopes and not watch.call.is_entered
    current.reset(token)
    return watch, quiet


both_apis = pytest.mark.parametrize(
    ("kind", "items_of"), [(bedrock._Converse, converse), (bedrock._Invoke, invoke)]
)


@both_apis
def test_items_read_by_their_shape_come_to_the_same_as_parsed(monkeypatch, kind, items_of):
    pick = random.Random(1)
    items = items_of(*(pick.choices(PROSE[:30] + AWKWARD, k=200) for _ in range(3)))
    parsed, parse = [], kind.read_item
    monkeypatch.setattr(kind, "read_item", lambda *a: parsed.append(1) or parse(*a))

    def heard():
        watch, _ = listen(kind, items)
        return watch.said, watch.reply.tool_calls, watch.usage, watch.reply.is_complete

    by_shape = heard()
    assert len(parsed) < len(items) / 10
    monkeypatch.setattr(kind, "has_plain_items", False)
    assert by_shape == heard()


@both_apis
@pytest.mark.parametrize("endless", ["", " ", LOOP])
def test_what_is_no_progress_stops_counting_within_a_moment(kind, items_of, endless):
    _, quiet = listen(kind, items_of([], PROSE[:100] + [endless] * 1_000, []))
    assert max(quiet[10:100]) < 0.002
    assert quiet[1_100] > (0.6 if endless == LOOP else 0.89)
