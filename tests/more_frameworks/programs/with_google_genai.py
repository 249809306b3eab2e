"""The `google-genai` client. Its async calls use aiohttp, unless they are given a transport."""

import asyncio
import itertools
import json
import time
from functools import partial

import by_hand
import harness
import httpx
from google import genai
from google.genai import types
from google.genai.live import AsyncSession
from harness import LONG, PRICES, add, case, limited, run_all, way, wd

retries = {"retry_options": {"attempts": 2, "initial_delay": LONG}}
client = genai.Client(http_options=retries)
transport = {"async_client_args": {"transport": httpx.AsyncHTTPTransport()}}
on_httpx = genai.Client(http_options=retries | transport)
wd.instrument("google-genai", prices=PRICES)
BY_HAND = {"automatic_function_calling": {"disable": True}}


def ask(prompt):
    contents = [types.Content(role="user", parts=[{"text": prompt}])]
    return {"model": "test-model", "contents": contents, "config": BY_HAND}


def parts_of(replies):
    return [part for each in replies for part in each.parts or () if not part.thought]


def calls_in(parts):
    return [each.function_call for each in parts if each.function_call]


def answer(request, parts, results):
    answers = [
        types.Part.from_function_response(name=call.name, response={"result": result})
        for call, result in zip(calls_in(parts), results, strict=True)
    ]
    request["contents"] += types.ModelContent(parts), types.UserContent(answers)


def loop(streams, prompt):
    request, models = ask(prompt), client.models
    while True:
        if streams:
            parts = parts_of(models.generate_content_stream(**request))
        else:
            parts = parts_of([models.generate_content(**request)])
        if not calls_in(parts):
            return "".join(each.text for each in parts)
        answer(request, parts, [by_hand.call(each.name, each.args) for each in calls_in(parts)])


async def aloop(models, streams, prompt):
    request = ask(prompt)
    while True:
        if streams:
            parts = parts_of([e async for e in await models.generate_content_stream(**request)])
        else:
            parts = parts_of([await models.generate_content(**request)])
        if not calls_in(parts):
            return "".join(each.text for each in parts)
        answer(request, parts, [await by_hand.acall(e.name, e.args) for e in calls_in(parts)])


way("sync", partial(loop, False), False)
way("sync-stream", partial(loop, True), True)
way("async", partial(aloop, client.aio.models, False), False)
way("async-stream", partial(aloop, client.aio.models, True), True)
way("httpx-async-stream", partial(aloop, on_httpx.aio.models, True), True)


def automatic(prompt):
    config = {"tools": [harness.hang_sync, harness.lookup]}
    return client.chats.create(model="test-model", config=config).send_message(prompt).text


for play in ("hung_sync_tool", "tool_loop", "one_tool"):
    add(f"automatic.{play}", automatic, play, **harness.OPTIONS.get(play, {}))


add("automatic.recover_hung_sync_tool", automatic, "hung_sync_tool", recover=2)


@case("hung_async_tool")
async def automatic_async(prompt):
    config = {"tools": [harness.hang_async]}
    await client.aio.chats.create(model="test-model", config=config).send_message(prompt)


def interaction(prompt):
    return client.interactions.create(model="test-model", input=prompt).output_text


async def interaction_stream(prompt):
    events = await client.aio.interactions.create(model="test-model", input=prompt, stream=True)
    return "".join([each.delta.text async for each in events if each.event_type == "step.delta"])


for play in ("plain", "silent", "retry"):
    add(f"interaction.{play}", interaction, play)
for play in ("slow_text", "pings"):
    add(f"interaction-stream.{play}", interaction_stream, play)


async def live(parts, _):
    """The client insists on TLS, so a stand-in plays the socket."""

    class Socket:
        async def recv(self, decode):
            await asyncio.sleep(0.2)
            part = next(parts, None)
            content = {"modelTurn": {"parts": [part]}} if part else {"turnComplete": True}
            return json.dumps({"serverContent": content})

    return len([each async for each in AsyncSession(client._api_client, Socket()).receive()])


sound = {"inlineData": {"mimeType": "audio/pcm", "data": "AAAA"}}
add("live.speaks", partial(live, itertools.repeat(sound, harness.SLOW_PIECES)))
add("live.says_nothing", partial(live, itertools.repeat({"text": " "})))


@case("endless")
def unread(prompt):
    kept.append(client.models.generate_content_stream(**ask(prompt)))
    next(kept[-1])
    time.sleep(600)


@case("endless")
async def unread_async(prompt):
    kept.append(stream := await client.aio.models.generate_content_stream(**ask(prompt)))
    await anext(stream)
    await asyncio.sleep(600)


@case("held_call", watchdog=limited("google-genai", first_token=60, token_gap=2))
def held_call(prompt):
    request = ask(prompt) | {"config": {**BY_HAND, "tools": [harness.lookup]}}
    return calls_in(parts_of(client.models.generate_content_stream(**request)))[0].name


kept = []
interaction("play:plain:warm.interaction")
automatic("play:one_tool:warm.automatic")
asyncio.run(run_all())
