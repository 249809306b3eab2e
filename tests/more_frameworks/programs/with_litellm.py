"""LiteLLM, whose functions are imported by name before `instrument()`."""

import asyncio
import json
import os
import time
from functools import partial

import by_hand
import litellm
from harness import PRICES, URL, add, case, run_all, warm_up, way, wd
from litellm import acompletion, completion

wd.instrument("litellm", prices=PRICES)
litellm.suppress_debug_info = True

ON_OPENAI = {"model": "openai/test-model", "stream_options": {"include_usage": True}}
# These do not go through another client.
CLAUDE = {"model": "anthropic/test-model", "api_base": URL, "max_tokens": 100}
GEMINI = {"model": "gemini/test-model", "api_base": f"{URL}/v1", "api_key": "none"}


def routed(deployment, **options):
    models = [{"model_name": "support", "litellm_params": deployment}]
    return litellm.Router(model_list=models, num_retries=2, **options)


def answer(messages, reply, results):
    messages.append(reply.model_dump(include={"role", "content", "tool_calls"}))
    for call, result in zip(reply.tool_calls, results, strict=True):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def calls_in(reply):
    return [(e.function.name, json.loads(e.function.arguments)) for e in reply.tool_calls or ()]


def loop(ask, streams, prompt):
    messages = [{"role": "user", "content": prompt}]
    while True:
        reply = ask(messages=messages, stream=streams)
        reply = (litellm.stream_chunk_builder(list(reply)) if streams else reply).choices[0].message
        if not reply.tool_calls:
            return reply.content
        answer(messages, reply, [by_hand.call(*each) for each in calls_in(reply)])


async def aloop(ask, streams, prompt):
    messages = [{"role": "user", "content": prompt}]
    while True:
        reply = await ask(messages=messages, stream=streams)
        if streams:
            reply = litellm.stream_chunk_builder([each async for each in reply])
        reply = reply.choices[0].message
        if not reply.tool_calls:
            return reply.content
        answer(messages, reply, [await by_hand.acall(*each) for each in calls_in(reply)])


router = routed(CLAUDE)
on_router = partial(router.completion, "support"), partial(router.acompletion, "support")
way("router-sync", partial(loop, on_router[0], False), False)
way("router-sync-stream", partial(loop, on_router[0], True), True)
way("router-async", partial(aloop, on_router[1], False), False)
way("router-async-stream", partial(aloop, on_router[1], True), True)
way("openai-sync-stream", partial(loop, partial(completion, **ON_OPENAI), True), True)
way("openai-async", partial(aloop, partial(acompletion, ON_OPENAI["model"]), False), False)

router_on_openai = partial(routed({"model": "openai/test-model"}).completion, "support")
add("router-on-openai.retry", partial(loop, router_on_openai, False), "retry")
warm_up("failure", partial(loop, on_router[0], False), "fails_once")


def by_position(messages, stream):
    return completion("anthropic/test-model", messages, api_base=URL, stream=stream)


spare = {"model_name": "spare", "litellm_params": {**CLAUDE, "model": "anthropic/test-spare"}}
failover = litellm.Router(
    [{"model_name": "support", "litellm_params": CLAUDE}, spare],
    num_retries=0,
    fallbacks=[{"support": ["spare"]}],
)
to_spare = partial(loop, partial(failover.completion, "support"), False)
add("recover_fallback", to_spare, "first_unanswered", recover=2)
for play in ("first_unanswered", "first_opens", "until_it_changes"):
    add(
        f"direct-stream.recover_{play}",
        partial(loop, by_position, True),
        play,
        recover=2,
        max_repeats=6,
    )


def asked(prompt):
    return [{"role": "user", "content": prompt}]


async def gemini(prompt):
    return await aloop(partial(acompletion, **GEMINI), True, prompt)


def whole_stream(prompt):
    reply = completion(**CLAUDE, messages=asked(prompt), stream=True, complete_response=True)
    return reply.choices[0].message.content


def responses(options, prompt):
    events = litellm.responses(input=prompt, stream=True, **options)
    return "".join(each.delta for each in events if each.type == "response.output_text.delta")


async def messages(options, prompt):
    stream = await litellm.anthropic.messages.acreate(
        **options, messages=asked(prompt), stream=True
    )
    lines = b"".join([each async for each in stream]).splitlines()
    events = (json.loads(each[5:]) for each in lines if each.startswith(b"data:"))
    return "".join(each.get("delta", {}).get("text", "") for each in events)


async def text_async(prompt):
    stream = await litellm.atext_completion(**CLAUDE, prompt=prompt, stream=True)
    return "".join([each.choices[0].text or "" async for each in stream])


def text(prompt):
    stream = litellm.text_completion(**CLAUDE, prompt=prompt, stream=True)
    return "".join(each.choices[0].text or "" for each in stream)


# With these, it calls itself, and hands that call's stream on.
WITH_SPARE = {**CLAUDE, "fallbacks": ["anthropic/test-spare"]}
OTHER_STREAMS = {
    "fallbacks-async": partial(aloop, partial(acompletion, **WITH_SPARE), True),
    "text": text,
    "text-async": text_async,
    "gemini": gemini,
    "whole-stream": whole_stream,
    "responses": partial(responses, {"model": "openai/test-model"}),
    "bridged-responses": partial(responses, CLAUDE),
}
# In the oldest version, sync fallbacks cannot stream, and Messages needs the proxy's dependencies.
if not os.environ["OLDEST"]:
    OTHER_STREAMS["fallbacks"] = partial(loop, partial(completion, **WITH_SPARE), True)
    OTHER_STREAMS["messages"] = partial(messages, CLAUDE)
    OTHER_STREAMS["bridged-messages"] = partial(messages, {**GEMINI, "max_tokens": 100})
for name, function in OTHER_STREAMS.items():
    warm_up(name, function)
    for play in ("slow_text", "pings"):
        add(f"{name}.{play}", function, play)


@case("busy_4_times")
async def own_retries(prompt):
    """Its pauses double from one second."""
    reply = await acompletion(**CLAUDE, messages=asked(prompt), num_retries=4)
    return reply.choices[0].message.content


@case("endless")
def unread(prompt):
    kept.append(completion(**CLAUDE, messages=asked(prompt), stream=True))
    next(kept[-1])
    time.sleep(600)


@case("endless")
async def unread_async(prompt):
    kept.append(stream := await acompletion(**CLAUDE, messages=asked(prompt), stream=True))
    await anext(stream)
    await asyncio.sleep(600)


@case()
def cached(prompt):
    for _ in range(2):
        reply = completion(**CLAUDE, messages=asked(prompt), cache={"use-cache": True})
    return reply.choices[0].message.content


kept = []
litellm.cache = litellm.Cache(mode="default_off")
asyncio.run(run_all())
