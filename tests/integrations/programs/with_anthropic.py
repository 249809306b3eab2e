"""The `anthropic` client, which is imported after `instrument()`."""

import asyncio
import itertools
from functools import partial

import by_hand
import harness
from harness import PRICES, SLOW_PIECES, add, case, limited, run_all, way, wd

wd.instrument("anthropic", prices=PRICES)

import anthropic  # noqa: E402

client, aclient = anthropic.Anthropic(), anthropic.AsyncAnthropic()


def ask(prompt):
    return {
        "model": "test-model",
        "max_tokens": 100,
        "messages": [{"role": "user", "content": prompt}],
    }


def calls_in(reply):
    return [each for each in reply.content if each.type == "tool_use"]


def answer(request, reply, results):
    blocks = [
        {"type": "tool_result", "tool_use_id": call.id, "content": result}
        for call, result in zip(calls_in(reply), results, strict=True)
    ]
    request["messages"] += [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": blocks},
    ]


def loop(streams, prompt):
    request = ask(prompt)
    while True:
        if streams:
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
        if not calls_in(reply):
            return reply.content[-1].text
        answer(request, reply, [by_hand.call(each.name, each.input) for each in calls_in(reply)])


async def aloop(streams, prompt):
    request = ask(prompt)
    while True:
        if streams:
            async with aclient.messages.stream(**request) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await aclient.messages.create(**request)
        if not calls_in(reply):
            return reply.content[-1].text
        results = [await by_hand.acall(each.name, each.input) for each in calls_in(reply)]
        answer(request, reply, results)


for streams, function in itertools.product((False, True), (loop, aloop)):
    name = f"{'async' if function is aloop else 'sync'}{'-stream' * streams}"
    way(name, partial(function, streams), streams)

TOOLS = [anthropic.beta_tool(each) for each in (harness.hang_sync, harness.lookup)]


def runner(prompt):
    # The runner leaves the history to the server, so later requests lack the prompt.
    marked = client.with_options(default_headers={"x-play": prompt})
    return marked.beta.messages.tool_runner(**ask(prompt), tools=TOOLS).until_done().content[0].text


for play in ("hung_sync_tool", "tool_loop", "one_tool"):
    add(f"runner.{play}", runner, play, **harness.OPTIONS.get(play, {}))
add("recover_runner", runner, "hung_sync_tool", recover=1)


@case("hung_async_tool")
async def async_runner(prompt):
    tools = [anthropic.beta_async_tool(harness.hang_async)]
    await aclient.beta.messages.tool_runner(**ask(prompt), tools=tools).until_done()


def hosted_agent(count, _):
    with client.beta.sessions.events.stream("session") as events:
        said = (each for each in events if each.type == "agent.message")
        return "".join(each.content[0].text for each in itertools.islice(said, count))


add("hosted_agent.slow", partial(hosted_agent, SLOW_PIECES))
add("hosted_agent.heartbeats", partial(hosted_agent, None))
thinker = limited("anthropic", first_token=60, token_gap=2)
add("thinks_again", partial(loop, True), "thinks_again", thinker)

runner("play:one_tool:warm.runner")
asyncio.run(run_all())
