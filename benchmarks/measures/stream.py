"""What watching a model's stream costs its reader, beside the same stream outside a session.

A machine's speed drifts by more than that cost from one stream to the next. So two threads on one
core read the two streams in turns of a few milliseconds, and each counts its own CPU time.
"""

import asyncio
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from benchmarks.measures.model_replies import DELTAS, serve
from benchmarks.stack import running_stack
from benchmarks.worker import watched

CASES = {
    "chunked": ("chat", "chunked", False),
    "whole": ("chat", "whole", False),
    "paced": ("chat", "paced", False),
    "async": ("chat", "chunked", True),
    "responses": ("responses", "chunked", False),
    "responses_async": ("responses", "chunked", True),
    "anthropic": ("messages", "chunked", False),
    "anthropic_async": ("messages", "chunked", True),
    "bedrock": ("converse", "chunked", False),
}
"""The format, the framing, and whether the client is async."""
_EVENTS_A_TURN = 50
_ALL_TURNS = DELTAS


def measure(options):
    with running_stack() as stack:
        url, figures = stack.start(serve).hear(), {}
        for case in CASES:
            rounds = options.pick(5 if case == "paced" else 15, 1)
            figures[case] = stack.call(time_streams, url=url, case=case, rounds=rounds)
        return figures


def time_streams(url, case, rounds):
    """The ratio is the median of the pairs'. The first pair only warms up."""
    watchdog = watched("stream")
    format, framing, is_async = CASES[case]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    @contextmanager
    def session():
        with watchdog.session(max_repeats=5) as opened:
            yield
            assert opened.budget.completion_tokens == DELTAS

    def read_bare(turns):
        with turns.taken():
            return _read(requests[0], is_async, turns, nullcontext())

    def read_watched(turns):
        # By its first turn the bare stream is open, so that one has no wrapper in it.
        with turns.taken():
            watchdog.instrument(integration)
            return _read(requests[1], is_async, turns, session())

    integration, client = _CLIENTS[format]
    requests = [client(f"{url}/{format}/{framing}", is_async) for _ in range(2)]
    pairs = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(rounds + 1):
            first, second = _Turns.pair(_ALL_TURNS if framing == "paced" else 1)
            reads = pool.submit(read_bare, first), pool.submit(read_watched, second)
            pairs.append([each.result() for each in reads])
            watchdog.uninstrument()
    floor = statistics.median(bare for bare, _ in pairs[1:])
    ratios = [ours / bare for bare, ours in pairs[1:]]
    return {"watched": floor * statistics.median(ratios), "floor": floor, "ratios": ratios}


class _Turns:
    """One thread's side. Its clock stands still while it hands over and waits."""

    def __init__(self, own, others, given):
        self._own, self._others, self._given, self._waited = own, others, given, 0.0

    @classmethod
    def pair(cls, given):
        """Each hand-over gives the other so many turns. Paced streams must not wait for theirs."""
        first, second = threading.Semaphore(given), threading.Semaphore(0)
        return cls(first, second, given), cls(second, first, given)

    def clock(self):
        return time.thread_time() - self._waited

    @contextmanager
    def taken(self):
        self._own.acquire()
        try:
            yield
        finally:
            self._others.release(_ALL_TURNS)

    def hand_over(self):
        began = time.thread_time()
        self._others.release(self._given)
        self._own.acquire()
        self._waited += time.thread_time() - began


def _read(request, is_async, turns, session):
    """Returns the CPU time from the request to the stream's end."""

    def read():
        with session:
            began, count = turns.clock(), 0
            for count, _ in enumerate(request(), start=1):
                if count % _EVENTS_A_TURN == 0:
                    turns.hand_over()
            return turns.clock() - began, count

    async def read_async():
        with session:
            began, count = turns.clock(), 0
            async for _ in await request():
                if (count := count + 1) % _EVENTS_A_TURN == 0:
                    turns.hand_over()
            return turns.clock() - began, count

    seconds, count = asyncio.run(read_async()) if is_async else read()
    assert count > DELTAS
    return seconds


def _openai(url, is_async):
    import openai

    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url, api_key="none")


def _chat(url, is_async):
    client = _openai(url, is_async)
    return lambda: client.chat.completions.create(model="gpt-4o", messages=[], stream=True)


def _responses(url, is_async):
    client = _openai(url, is_async)
    return lambda: client.responses.create(model="gpt-4o", input="", stream=True)


def _messages(url, is_async):
    import anthropic

    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    messages = kind(base_url=url, api_key="none").messages
    return lambda: messages.create(model="claude", max_tokens=DELTAS, messages=[], stream=True)


def _converse(url, is_async):
    import botocore.session

    # It must find neither this machine's settings nor its metadata service.
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull)
    client = botocore.session.get_session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="none",
        aws_secret_access_key="none",
    )
    return lambda: client.converse_stream(modelId="claude", messages=[])["stream"]


_CLIENTS = {
    "chat": ("openai", _chat),
    "responses": ("openai", _responses),
    "messages": ("anthropic", _messages),
    "converse": ("bedrock", _converse),
}
