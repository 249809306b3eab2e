"""Sessions that only call `instrument()`, for `suggest` to measure."""

import asyncio

import openai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

from agents_sdk import Watchdog

wd = Watchdog(service="support")
wd.instrument()
client = openai.AsyncOpenAI()


async def lookup(query: str) -> str:
    await asyncio.sleep(3)
    return "found"


async def work(number):
    async with wd.session():
        await agent.run(f"play:one_tool:measured-{number}")
        messages = [{"role": "user", "content": f"play:slow_text:measured-text-{number}"}]
        async for _ in await client.chat.completions.create(
            model="other-model", messages=messages, stream=True
        ):
            pass


async def main():
    await asyncio.gather(*map(work, range(22)))


agent = Agent(OpenAIChatModel("test-model"), tools=[lookup])
asyncio.run(main())
