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
from crewai.utilities.rpm_controller import RPMController  # noqa: E402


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


def crew(llm, human_input=False, max_rpm=None):
    agent = Agent(role="Support", goal="Help.", backstory="None.", llm=llm, tools=TOOLS)
    task = Task(
        description="{prompt}", expected_output="A word.", agent=agent, human_input=human_input
    )
    return Crew(agents=[agent], tasks=[task], max_rpm=max_rpm)


def run(crews, prompt):
    return crews.pop().kickoff({"prompt": prompt}).raw


async def arun(crews, prompt):
    return (await crews.pop().akickoff({"prompt": prompt})).raw


for name, function in {"sync": run, "sync-stream": run, "async": arun}.items():
    before, crews, streams = len(harness._cases), [], "stream" in name
    way(name, partial(function, crews), streams)
    # Making a crew takes long on a busy machine, and is no part of a case. One is for the warm-up.
    crews += (crew(MODELS[streams]) for _ in range(len(harness._cases) - before + 1))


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
    llm = Scripted(model="test-model", replies=[*replies, "Final Answer: done"])
    return partial(run, [crew(llm, **options)])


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
RPMController._wait_for_next_minute = lambda _: time.sleep(LONG)
add("rate_limit", scripted(action("lookup"), max_rpm=1))
add("feedback", scripted(human_input=True))
asyncio.run(run_all())
