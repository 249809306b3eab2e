"""Output without end: in the bytes of each format, and then through each real library."""

import asyncio
import itertools
import json
import random
import time
from pydoc_data.topics import topics
from types import SimpleNamespace

import pytest

from agents_sdk._model.run import Holder, Options, Run, current
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._clients import bodies, replies
from agents_sdk.integrations._clients.bodies import Body
from integrations.model_server import LOOP, Bedrock, Chat, Messages, Responses, encoded
from integrations.staging import MODEL
from integrations.test_every_integration import streaming
from support.schemas import strict

PROSE = [f"{each} " for each in topics["specialnames"].split()]
BLOCKED = "loop_blocked"
ASKED = {"model": "test-model", "stream": True}
every_format = pytest.mark.parametrize("kind", [Chat, Responses, Messages, Bedrock])


class Response:
    def __init__(self):
        self.headers = {"content-type": "text/event-stream"}

    def iter_bytes(self): ...
    def aiter_bytes(self): ...
    def close(self): ...
    def aclose(self): ...


def listen(chunks):
    """Returns the watch, and whether each chunk was progress."""
    clock = SimpleNamespace(now=time.monotonic())
    run = Run(Holder(lambda: clock.now, lambda: None), Options("test"))
    run.open(None)
    watch = replies.ReplyWatch(Place(run.root, "openai", CallOptions(spend=False)), "model", "")
    body, counted = Body(watch, Response(), True, False), []
    for chunk in chunks:
        clock.now += 1
        body.saw(chunk)
        counted.append(watch.call.last == clock.now)
    return watch, counted


def counts(events, kind=Chat):
    format = kind(ASKED, has_usage=False)
    return listen(encoded(format, each) for each in events(format))[1]


@every_format
@pytest.mark.parametrize("part", ["thoughts", "words", "pieces"])
def test_deltas_stop_counting_in_a_loop_and_count_again_after_it(kind, part):
    parts = {"thoughts": [], "words": [], "pieces": [], part: [LOOP] * 400 + PROSE[:50]}
    tools = ["write"] * (part == "pieces")
    counted = counts(lambda format: format.events(tools=tools, **parts), kind)
    assert all(counted[5:140])
    assert not any(counted[250:400])
    assert all(counted[405:450])


def by_choice(format, index, text):
    return {**format.chunk({}), "choices": [{"index": index, "delta": {"content": text}}]}


def by_tool_call(format, index, text):
    return format.chunk({"tool_calls": [{"index": index, "function": {"arguments": text}}]})


def by_item(format, index, text):
    return {"type": "response.function_call_arguments.delta", "output_index": index, "delta": text}


def by_block(format, index, text):
    return {"type": "content_block_delta", "index": index, "delta": {"partial_json": text}}


@pytest.mark.parametrize("event", [by_choice, by_tool_call, by_item, by_block])
def test_parts_that_interleave_are_judged_apart(event):
    pairs = zip(itertools.repeat(LOOP), PROSE[:400])
    counted = counts(lambda format: (event(format, *e) for each in pairs for e in enumerate(each)))
    assert all(counted[1::2])
    assert not any(counted[600::2])


def test_choices_that_are_all_alike_are_no_loop():
    answer = "".join(PROSE[:30])
    assert all(counts(lambda format: (by_choice(format, n, answer) for n in range(128))))


@every_format
def test_the_same_tool_call_without_end_is_a_loop(kind):
    pieces = ['{"query": ', '"the weather in Paris"}']
    counted = counts(lambda format: format.events([], [], ["search"] * 1_200, pieces), kind)
    assert not any(counted[-300:])


def test_a_long_silence_in_audio_is_no_loop():
    event = {"type": "response.output_audio.delta", "delta": "A" * 6_400}
    assert all(counts(lambda _: [event] * 100))


def test_long_arguments_are_kept_as_a_digest_of_their_whole(monkeypatch):
    monkeypatch.setattr(replies, "ARGUMENTS_KEPT_MAX", 100)

    def kept(pieces):
        format = Chat(ASKED, has_usage=False)
        watch, _ = listen(encoded(format, e) for e in format.events([], [], ["write"], pieces))
        ((_, arguments),) = watch.reply.tool_calls.values()
        return arguments

    words = PROSE[:200]
    assert kept(words) == kept(["".join(words)]) != kept([*words, "."])
    assert len(kept(words)) == 32


AWKWARD = ['"', "\\", '"content": "x"', "\n\n", " ", "", "é", "😀", "\u2003", "data: ", "A" * 1_500]


@every_format
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [None, 7, 1_000, 1 << 20])
def test_deltas_read_by_their_shape_come_to_the_same_as_parsed(monkeypatch, kind, ending, size):
    format, pick = kind(ASKED, has_usage=True), random.Random(1)
    parts = [pick.choices(PROSE[:30] + AWKWARD, k=80) for _ in range(3)]
    chunks = [encoded(format, each) for each in format.events(*parts[:2], ["a", "b"], parts[2])]
    events = len(chunks)
    if kind is not Bedrock:
        chunks = [each.replace(b"\n", ending) for each in chunks]
    if size:
        whole = b"".join(chunks)
        chunks = [whole[at : at + size] for at in range(0, len(whole), size)]
    parsed, parse = [], replies.Reply.read_event
    monkeypatch.setattr(replies.Reply, "read_event", lambda *a: parsed.append(1) or parse(*a))

    def heard():
        watch, counted = listen(chunks)
        return watch.said, watch.reply.tool_calls, watch.usage, watch.reply.is_complete, counted

    by_shape = heard()
    assert len(parsed) < events / 3
    monkeypatch.setattr(replies, "shape_of", lambda *_: None)
    assert by_shape == heard()


def test_a_delta_keeps_its_shape_however_it_is_padded():
    def event(text, spaces):
        return b'{"index":0,"delta":{"type":"text_delta","text":"%s"}%s}' % (text, b" " * spaces)

    shape = replies.shape_of(event(b"first", 3), "text", "first")
    chunk = b"".join(b"data: %s\n\n" % event(b"%d" % each, each) for each in range(3))
    assert shape.all_alike(chunk + b": ping\n\n" + chunk, 0) == ([b"0", b"1", b"2"], len(chunk))


@pytest.mark.parametrize("is_async", [False, True])
async def test_items_read_ahead_are_judged_only_as_they_are_handed_on(monkeypatch, is_async):
    """Their reader is slow, so each is progress for its step, and counts against a looping call."""
    format, words = Chat(ASKED, has_usage=False), PROSE[:100] + [LOOP] * 400
    unread = [encoded(format, each) for each in format.events([], words, [], [])][::-1]
    monkeypatch.setattr(bodies, "chunk_check", lambda _: lambda: unread)
    clock = SimpleNamespace(now=time.monotonic())
    run = Run(Holder(lambda: clock.now, lambda: None), Options("test", idle=60))
    run.open(None)
    watch = replies.ReplyWatch(Place(run.root, "openai", CallOptions(spend=False)), "model", "")
    body, quiet, left = Body(watch, Response(), True, is_async), [], []

    def chunks(_):
        while unread:
            yield unread.pop()

    async def achunks(_):
        while unread:
            yield unread.pop()

    def consume():
        assert current.get() is run.root and not watch.call.is_entered
        assert watch.call.closed or run.root.last == clock.now
        quiet.append(clock.now - watch.call.last)
        left.append(len(unread))
        clock.now += 0.03

    current.set(run.root)
    if is_async:
        async for _ in body.read(achunks, None):
            consume()
    else:
        await asyncio.to_thread(lambda: [consume() for _ in body.read(chunks, None)])
    assert left[0] == left[50] and max(quiet[2:200]) == 0
    assert quiet[450] - quiet[350] == pytest.approx(3)
    assert watch.said == len("".join(words))


@pytest.mark.parametrize("is_async", [False, True])
async def test_fast_deltas_are_judged_as_slow_ones_are_to_within_a_moment(monkeypatch, is_async):
    clock, format = SimpleNamespace(now=time.monotonic()), Chat(ASKED, has_usage=False)
    words = PROSE[:500] + [" "] * 300 + PROSE[:100] + [LOOP] * 600
    run = Run(Holder(lambda: clock.now, lambda: None), Options("test", idle=60))
    run.open(None)
    watch = replies.ReplyWatch(Place(run.root, "openai", CallOptions(spend=False)), "model", "")
    body, call, quiet, visits = Body(watch, Response(), True, is_async), watch.call, [], []
    monkeypatch.setattr(body, "saw", lambda chunk, saw=body.saw: visits.append(saw(chunk)))

    def chunks(_):
        for event in format.events([], words, [], []):
            assert current.get() is call and list(run.scopes) == [call]
            clock.now += 0.001
            quiet.append(clock.now - call.last)
            yield encoded(format, event)

    async def achunks(_):
        for each in chunks(_):
            yield each

    def between_reads():
        assert current.get() is run.root and not run.scopes and run.root.last == clock.now

    def read():
        for _ in body.read(chunks, Response()):
            between_reads()

    current.set(run.root)
    if is_async:
        async for _ in body.read(achunks, Response()):
            between_reads()
    else:
        await asyncio.to_thread(read)
    assert max(quiet[2:500]) < 0.002 and quiet[800] > 0.19 and quiet[850] < 0.002
    assert quiet[len(words)] > 0.15 and len(visits) < len(words) / 2
    assert watch.said == len("".join(each for each in words if each != " "))


@pytest.mark.parametrize("kind", [Chat, Responses, Messages])
@pytest.mark.parametrize("size", [7, 150, 1_000, 20_000])
def test_fast_chunks_come_to_the_same_wherever_they_are_cut(kind, size):
    format, pick = kind(ASKED, has_usage=True), random.Random(1)
    parts = [pick.choices(PROSE[:30] + AWKWARD, k=200) for _ in range(3)]
    events = [encoded(format, each) for each in format.events(*parts[:2], ["a", "b"], parts[2])]
    whole = b"".join(events)
    chunks = [whole[at : at + size] for at in range(0, len(whole), size)]
    run = Run(Holder(lambda: 0.0, lambda: None), Options("test"))
    run.open(None)
    fast = replies.ReplyWatch(Place(run.root, "openai", CallOptions(spend=False)), "model", "")
    token = current.set(run.root)
    read = list(Body(fast, Response(), True, False).read(lambda _: (e for e in chunks), Response()))
    current.reset(token)
    slow, _ = listen(events)
    assert read == chunks and fast.reply.is_complete
    assert (fast.said, fast.usage) == (slow.said, slow.usage)
    assert fast.reply.tool_calls == slow.reply.tool_calls


def assert_loop_freed(found, step=MODEL):
    # LangChain parses a tool's growing arguments anew at each delta, which may block its loop.
    may_block = "langchain" in found.id and found.id.endswith("loop_arguments")
    found.assert_freed(
        step, found.reason if may_block and found.reason == BLOCKED else "no_progress"
    )
    (alert,) = [each for each in found.events if each["type"] == "deadlock_detected"]
    strict("event").validate(alert)
    assert alert["repeatedOutput"]["period"] == len(LOOP)
    assert "the model's output has repeated itself" in alert["summary"]
    assert LOOP.strip() not in json.dumps([found.events, found.snapshot])


@streaming
@pytest.mark.parametrize("case", ["loop_text", "loop_reasoning", "loop_arguments"])
def test_a_model_that_repeats_itself_is_found_and_disconnected(outcome, program, way, case):
    assert_loop_freed(outcome(program, way, case))


def test_a_loop_is_found_at_300_deltas_a_second(outcome):
    assert_loop_freed(outcome("openai", "fast_loop"))


def test_a_loop_on_a_websocket_is_found(outcome):
    assert_loop_freed(outcome("openai", "socket_loop"), "listen")


def test_the_identical_rows_of_a_matrix_outlast_the_idle_limit(outcome):
    outcome("openai", "matrix").assert_healthy("[0, 0, 0, 0]\n" * 24)
