"""The `openai` client. It is imported, and its clients are made, before `instrument()`."""

import asyncio
import itertools
import json
import math
import time
from contextlib import aclosing, closing, suppress
from datetime import timedelta
from functools import partial

import by_hand
import httpx2
import openai
import pydantic
from harness import (
    IDLE,
    LONG,
    OPTIONS,
    PRICES,
    URL,
    add,
    case,
    hang_async,
    hang_sync,
    limited,
    lookup,
    run_all,
    way,
    wd,
)

from agents_sdk import Budget, StepStalled, current_session
from agents_sdk.guard import Guard

try:
    from openai.lib import responses_tool_runner as runners
except ImportError:  # The oldest version has none.
    runners = None

client, aclient = openai.OpenAI(), openai.AsyncOpenAI()
original = openai.OpenAI.request
wd.instrument(prices=PRICES)
MODEL = {"model": "test-model"}
USAGE = {"stream_options": {"include_usage": True}}


def ask(prompt):
    return {**MODEL, "messages": [{"role": "user", "content": prompt}]}


def chat_turn(history, reply):
    message = reply.choices[0].message
    calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
    asked = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls
    ]
    history.append({"role": "assistant", "tool_calls": asked})
    return message.content, calls


def responses_turn(history, reply):
    """As with `previous_response_id`, a request brings the results without their calls."""
    calls = [(c.call_id, c.name, c.arguments) for c in reply.output if c.type == "function_call"]
    del history[1:]
    return reply.output_text, calls


def request(client, api, history, streams):
    if api == "chat":
        completions = client.chat.completions
        send = partial(completions.stream, **USAGE) if streams else completions.create
        return send(**MODEL, messages=history)
    return (client.responses.stream if streams else client.responses.create)(**MODEL, input=history)


FINAL = {"chat": "get_final_completion", "responses": "get_final_response"}
TURN = {"chat": chat_turn, "responses": responses_turn}
RESULT = {
    "chat": lambda id, text: {"role": "tool", "tool_call_id": id, "content": text},
    "responses": lambda id, text: {"type": "function_call_output", "call_id": id, "output": text},
}


def loop(api, streams, prompt):
    history = ask(prompt)["messages"]
    while True:
        reply = request(client, api, history, streams)
        if streams:
            with reply as stream:
                reply = getattr(stream, FINAL[api])()
        text, calls = TURN[api](history, reply)
        if not calls:
            return text
        for id, name, arguments in calls:
            history.append(RESULT[api](id, by_hand.call(name, json.loads(arguments))))


async def aloop(api, streams, prompt):
    history = ask(prompt)["messages"]
    while True:
        if streams:
            async with request(aclient, api, history, streams) as stream:
                reply = await getattr(stream, FINAL[api])()
        else:
            reply = await request(aclient, api, history, streams)
        text, calls = TURN[api](history, reply)
        if not calls:
            return text
        for id, name, arguments in calls:
            history.append(RESULT[api](id, await by_hand.acall(name, json.loads(arguments))))


for api, streams, function in itertools.product(TURN, (False, True), (loop, aloop)):
    name = f"{api}-{'async' if function is aloop else 'sync'}{'-stream' * streams}"
    way(name, partial(function, api, streams), streams)


def text_of(chunks):
    return "".join(each.choices[0].delta.content or "" for each in chunks if each.choices)


def bare(prompt):
    return text_of(client.chat.completions.create(**ask(prompt), stream=True, **USAGE))


def raw(prompt):
    response = client.chat.completions.with_raw_response.create(**ask(prompt), stream=True, **USAGE)
    return text_of(response.parse())


async def lines(prompt):
    create = aclient.chat.completions.with_streaming_response.create
    async with create(**ask(prompt), stream=True, **USAGE) as response:
        data = [each[5:] async for each in response.iter_lines() if each.startswith("data: {")]
    chunks = (json.loads(each)["choices"] for each in data)
    return "".join(each[0]["delta"].get("content", "") for each in chunks if each)


for function, play in itertools.product((bare, raw, lines), ("empty", "slow_text", "gzip")):
    add(f"{function.__name__}.{play}", function, play)
add("fast_loop", bare, "loop_fast")
add("matrix", bare, "matrix")


@case("loop_text")
async def socket_loop(prompt):
    socket = aclient.with_options(websocket_base_url=URL.replace("http", "ws") + "/v1")
    async with socket.responses.connect() as connection:
        await connection.send({"type": "response.create", **MODEL, "input": prompt})
        with current_session().step("listen"):
            async for _ in connection:
                pass


@case()
def raw_plain(prompt):
    return (
        client.chat.completions.with_raw_response.create(**ask(prompt))
        .parse()
        .choices[0]
        .message.content
    )


@case()
def unread_plain(prompt):
    with client.chat.completions.with_streaming_response.create(**ask(prompt)) as response:
        return response.parse().choices[0].message.content


@case("endless")
async def hung_consumer(prompt):
    async for _ in await aclient.chat.completions.create(**ask(prompt), stream=True):
        await hang_async("")


@case("endless")
def hung_sync_consumer(prompt):
    for _ in client.chat.completions.create(**ask(prompt), stream=True):
        by_hand.call("hang_sync", {"query": ""})


@case()
def waiting_consumer(prompt):
    stream = client.chat.completions.create(**ask(prompt), stream=True)
    first = next(stream)
    by_hand.approve("")
    return text_of([first, *stream])


@case("empty")
def slow_consumer(prompt):
    for _ in client.chat.completions.create(**ask(prompt), stream=True):
        time.sleep(0.4)


@case("endless")
def abandoned(prompt):
    stream = client.chat.completions.create(**ask(prompt), stream=True)
    next(stream)
    for _ in range(LONG * 10):
        current_session().touch()
        time.sleep(0.1)
    stream.close()
    return "done"


@case("slow_text")
def read_in_a_step(prompt):
    stream = client.chat.completions.create(**ask(prompt), stream=True)
    with current_session().step("read"):
        return text_of(stream)


@case("slow_text")
def nested_session(prompt):
    with wd.session("inner", idle=None):
        return bare(prompt)


@case("late")
def long_reasoning(prompt):
    with current_session().step("think", timeout=60):
        return bare(prompt)


@case("no_answer")
async def client_retries(prompt):
    await aclient.with_options(timeout=1.2, max_retries=100).chat.completions.create(**ask(prompt))


@case("endless")
async def background_task(prompt):
    task = asyncio.create_task(lines(prompt))
    current_session().touch()
    try:
        with current_session().step("wait"):
            await hang_async("")
    finally:
        KEPT.append(task)


@case("slow_text")
async def shared_task(prompt):
    SHARED.append(asyncio.create_task(lines(prompt)))
    with current_session().step("wait"):
        await asyncio.shield(SHARED[0])


KEPT, SHARED = [], []


@case(budget=Budget(steps=5))
def guarded(prompt):
    return [Guard("ask")(bare)(prompt), current_session().budget.steps]


@case("tool_loop", max_repeats=5)
def recorded_by_hand(prompt):
    history = ask(prompt)["messages"]
    while True:
        _, [(id, name, arguments)] = chat_turn(history, request(client, "chat", history, False))
        current_session().record(name, json.loads(arguments), "same")
        history.append(RESULT["chat"](id, "same"))


@case(budget=Budget(usd=1))
def unpriced(prompt):
    client.chat.completions.create(**{**ask(prompt), "model": "other"})
    client.chat.completions.create(**{**ask(prompt), "model": "other"})
    return "done"


def declared(tool):
    return {"type": "function", "name": tool.__name__, "parameters": {}, "strict": False}


def runner(prompt):
    functions = [
        runners.RegisteredFunction(declared(each), lambda given, tool=each: tool(**given))
        for each in (hang_sync, lookup)
    ]
    run = runners.ResponsesToolRunner(functions=functions).run
    return run(client, {**MODEL, "input": prompt}, max_steps=1000).output_text


for play in ("hung_sync_tool", "tool_loop", "one_tool"):
    add(f"runner.{play}", runner, play, **OPTIONS.get(play, {}))
add("recover_runner", runner, "hung_sync_tool", recover=1)


@case("endless", recover=1)
def recover_reader_of_a_stream(prompt):
    """The stream outlives the step, in a variable."""
    with suppress(StepStalled), current_session().step("turn"):
        for _ in (stream := client.chat.completions.create(**ask(prompt), stream=True)):
            hang_sync("")
    return stream.response.is_closed


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Tells whether the generator that reads it has been closed."""

    is_being_read = False

    def __iter__(self):
        try:
            self.is_being_read = True
            yield from itertools.repeat(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n')
        finally:
            self.is_being_read = False

    async def __aiter__(self):
        with closing(iter(self)) as chunks:
            for chunk in chunks:
                yield chunk

    def request(self, client, http, prompt):
        reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=self)
        chat = client(http_client=http(transport=httpx2.MockTransport(lambda _: reply))).chat
        return chat.completions.with_streaming_response.create(**ask(prompt), stream=True)


def stop_early(reads, prompt):
    body = Body()
    sent = body.request(openai.OpenAI, httpx2.Client, prompt)
    with sent as reply, closing(reply.http_response.iter_raw()) as chunks:
        for _ in range(reads):
            next(chunks)
    return body.is_being_read


async def astop_early(reads, prompt):
    body = Body()
    sent = body.request(openai.AsyncOpenAI, httpx2.AsyncClient, prompt)
    async with sent as reply, aclosing(reply.http_response.aiter_raw()) as chunks:
        for _ in range(reads):
            await anext(chunks)
    return body.is_being_read


@case(recover=1)
def recover_elapsed(prompt):
    return client.chat.completions.with_raw_response.create(**ask(prompt)).elapsed > timedelta(0)


for function, reads in itertools.product((stop_early, astop_early), range(3)):
    add(f"recover_{function.__name__}_{reads}", partial(function, reads), recover=1)


@case("hung_async_tool")
async def async_runner(prompt):
    tool = runners.AsyncRegisteredFunction(declared(hang_async), lambda given: hang_async(**given))
    await runners.AsyncResponsesToolRunner(functions=[tool]).run(
        aclient, {**MODEL, "input": prompt}
    )


@case()
def stored_prompt(prompt):
    return client.responses.create(prompt={"id": "stored"}, input=prompt).output_text


class Answer(pydantic.BaseModel):
    text: str


@case()
def unparsable(prompt):
    try:
        client.responses.parse(**MODEL, input=prompt, text_format=Answer)
    except pydantic.ValidationError:
        return "refused"


other = partial(limited, "openai")
patient, hasty = other(first_token=60, spend=False), other(first_token=IDLE, token_gap=1)
add("late_but_allowed", bare, "late", patient)
add("late_plain_but_allowed", partial(loop, "chat", False), "late", patient)
add("silent_after_first_token", bare, "silent", patient)
add("first_token_limit", bare, "no_answer", hasty, idle=math.inf)
add("token_gap_limit", bare, "empty", hasty, idle=math.inf)
thinker = other(token_gap=2)
add("thinks_again", partial(loop, "responses", True), "thinks_again", thinker, idle=60)
add("silent_in_a_part", partial(loop, "responses", True), "silent", thinker, idle=600)
undone = other(tool=1)
undone.uninstrument()
add("undone", bare, "plain", undone)


def facts():
    was_wrapped = openai.OpenAI.request is not original
    for each in (wd, patient, hasty, thinker):
        is_needed = openai.OpenAI.request is not original
        each.uninstrument()
    return {
        "wrapped": [was_wrapped, is_needed, openai.OpenAI.request is not original],
        "background_cancelled": all(each.cancelled() for each in KEPT),
        "shared_cancelled": any(each.cancelled() for each in SHARED),
    }


asyncio.run(run_all(facts))
