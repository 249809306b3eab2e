"""CrewAI, on the `openai` client."""

import asyncio
import time
from functools import partial

import harness
from harness import LONG, PRICES, add, run_all, warm_up, way, wd

wd.instrument("crewai", prices=PRICES)

from crewai import LLM, Agent, BaseLLM, Crew, Task  # noqa: E402
from crewai.core.providers import human_input  # noqa: E402
from crewai.tools import tool  # noqa: E402


def approve(query: str) -> str:
    """Asks a person."""
    return human_input.SyncHumanInputProvider._prompt_input(None)


def slow_person():
    time.sleep(LONG)
    return ""


human_input.input = slow_person
TOOLS = [
    tool(each)
    for each in (harness.hang_async, harness.hang_sync, harness.lookup, harness.work, approve)
]
MODELS = {each: LLM("test-model", provider="openai", stream=each) for each in (False, True)}


def crew(llm, prompt, **options):
    agent = Agent(role="Support", goal="Help.", backstory="None.", llm=llm, tools=TOOLS)
    task = Task(description=prompt, expected_output="A word.", agent=agent, **options)
    return Crew(agents=[agent], tasks=[task])


def run(streams, prompt):
    return crew(MODELS[streams], prompt).kickoff().raw


async def arun(prompt):
    return (await crew(MODELS[False], prompt).akickoff()).raw


way("sync", partial(run, False), False)
way("sync-stream", partial(run, True), True)
way("async", arun, False)


class Scripted(BaseLLM):
    """A model of the user's own, which asks for tools in its text."""

    replies: list

    def call(self, messages, *_, **__):
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def supports_function_calling(self):
        return False


def scripted(*replies, **options):
    replies = [*replies, "Final Answer: done"]
    return lambda prompt: (
        crew(Scripted(model="test-model", replies=replies), prompt, **options).kickoff().raw
    )


def action(name):
    return f'Thought: I need it.\nAction: {name}\nAction Input: {{"query": "a"}}'


class RateLimitError(Exception):
    status_code, retry_after = 429, LONG


warm_up("text", scripted(action("lookup")))
add("text.one_tool", scripted(action("lookup")))
add("text.hung_tool", scripted(action("hang_sync")))
add("text.recover_hung_tool", scripted(action("hang_sync")), recover=2)
add("recover_by_hand", lambda _: TOOLS[1].run("a"), recover=2)
add("own_retries", scripted(RateLimitError("rate limit")))
add("feedback", scripted(human_input=True))
asyncio.run(run_all())
