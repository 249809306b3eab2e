"""Google's ADK, on `google-genai` and on LiteLLM."""

import asyncio
import warnings
from functools import partial

import harness
from harness import LONG, PRICES, add, limited, run_all, way, wd

from agents_sdk import SessionAborted

wd.instrument("google-adk", prices=PRICES)
warnings.filterwarnings("ignore", r"\[EXPERIMENTAL\]")

from google import genai  # noqa: E402
from google.adk import Agent  # noqa: E402
from google.adk.agents import RunConfig  # noqa: E402
from google.adk.agents.run_config import StreamingMode  # noqa: E402
from google.adk.models import Gemini  # noqa: E402
from google.adk.models.lite_llm import LiteLlm  # noqa: E402
from google.adk.runners import InMemoryRunner  # noqa: E402
from google.adk.tools import FunctionTool  # noqa: E402
from google.adk.workflow import START, RetryConfig, Workflow, node  # noqa: E402
from google.genai import types  # noqa: E402


def approve(query: str) -> str:
    """Needs a person's word."""
    return "yes"


def off_the_loop(function):
    """ADK runs a plain function on its event loop, which these sessions share."""

    async def call(query: str) -> str:
        return await asyncio.to_thread(function, query)

    call.__name__ = function.__name__
    return call


def runner_of(model, *blocking):
    tools = [harness.hang_async, harness.lookup, FunctionTool(approve, require_confirmation=True)]
    runner = InMemoryRunner(Agent(name="support", model=model, tools=[*tools, *blocking]))
    runner.auto_create_session = True
    return runner


def gemini():
    """With a client that is ready, since making one takes long on a busy machine."""
    options = {"retry_options": {"attempts": 2, "initial_delay": LONG}}
    return Gemini(model="test-model", client=genai.Client(http_options=options))


THREADED = [off_the_loop(each) for each in (harness.hang_sync, harness.work)]
on_gemini = runner_of(gemini(), *THREADED)
on_litellm = runner_of(LiteLlm("openai/test-model"), *THREADED)


def asked(prompt, message=None):
    return {
        "user_id": "u",
        "session_id": prompt,
        "new_message": message or types.UserContent(prompt),
    }


def confirmation(event):
    (call,) = event.get_function_calls()
    answer = {"id": call.id, "name": call.name, "response": {"confirmed": True}}
    return types.UserContent(types.Part(function_response=answer))


def text_of(events):
    return "".join(each.text for each in events[-1].content.parts if not each.thought)


async def arun(runner, streams, prompt):
    config = RunConfig(streaming_mode=StreamingMode.SSE if streams else StreamingMode.NONE)
    message = None
    while True:
        events = [e async for e in runner.run_async(**asked(prompt, message), run_config=config)]
        if not (waiting := [each for each in events if each.long_running_tool_ids]):
            return text_of(events)
        await asyncio.sleep(LONG)
        message = confirmation(waiting[0])


way("async", partial(arun, on_gemini, False), False)
way("async-stream", partial(arun, on_gemini, True), True)
way("litellm-async-stream", partial(arun, on_litellm, True), True)


def run(runner, prompt):
    """`Runner.run` has a thread and a loop of its own."""
    return text_of(list(runner.run(**asked(prompt))))


for play in ("one_tool", "hung_sync_tool", "silent"):
    add(f"sync.{play}", partial(run, runner_of(gemini(), harness.hang_sync)), play)


blocking = partial(run, runner_of(gemini(), harness.hang_sync))
add("sync.recover_hung_sync_tool", blocking, "hung_sync_tool", recover=2)


def flaky():
    tries.append(None)
    if len(tries) == 1:
        raise ConnectionError
    return "done"


def question():
    return {"query": "a"}


async def workflow(runner, prompt):
    return [each async for each in runner.run_async(**asked(prompt))][-1].output


def add_workflow(name, *nodes, **options):
    runner = InMemoryRunner(node=Workflow(name="flow", edges=[(START, *nodes)]))
    runner.auto_create_session = True
    add(name, partial(workflow, runner), **options)


tries = []
add_workflow("own_retries", node(flaky, retry_config=RetryConfig(initial_delay=LONG, jitter=0)))
add_workflow("recover_by_hand", question, FunctionTool(harness.hang_async), recover=2)


def go_on_after_abort(prompt):
    async def charge(query: str) -> str:
        """Never returns."""
        await asyncio.Event().wait()

    async def turn(text):
        async with strict.session(idle=600, parent=False):
            message = types.UserContent(text)
            return [each async for each in runner.run_async(**asked(prompt, message))]

    runner = runner_of(gemini(), charge)
    try:
        asyncio.run(turn(prompt))
    except SessionAborted:
        return text_of(asyncio.run(turn("Go on.")))


strict = limited("google-adk", tool=harness.IDLE)
add("goes_on", go_on_after_abort, "lookup_and_charge", idle=600)
asyncio.run(run_all())
