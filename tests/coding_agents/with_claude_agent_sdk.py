"""Uses the Claude Agent SDK in the way that its argument names, and prints how that ended."""

import asyncio
import json
import sys

import claude_agent_sdk as sdk

from agents_sdk import Budget, SessionAborted, StepStalled, Watchdog, current_session

wd = Watchdog(service="tests")
wd.instrument("claude-agent-sdk", tool=3, token_gap=3)


def options(**more):
    usual = {"model": "claude-sonnet-4-5", "allowed_tools": ["Bash"], "system_prompt": "Be tidy."}
    return sdk.ClaudeAgentOptions(include_partial_messages=True, **usual | more)


async def ask(pause=0, **more):
    async for _ in sdk.query(prompt="Tidy the shed.", options=options(**more)):
        await asyncio.sleep(pause)
        pause = 0


async def turn(client):
    await client.query("Tidy the shed.")
    with current_session().step("read", idle=30):
        async for _ in client.receive_response():
            pass


async def query():
    async with wd.session("job", max_repeats=5, budget=Budget(usd=1)) as s:
        await ask()
    return s.budget.tokens, str(s.budget.usd)


async def budget():
    async with wd.session("job", budget=Budget(tokens=3000)):
        await ask()


async def recover():
    async with wd.session("job", recover=1):
        prompt = {"prompt": "Tidy the shed.", "options": options()}
        return [e.result async for e in sdk.query(**prompt) if isinstance(e, sdk.ResultMessage)]


async def recover_client():
    @sdk.tool("build", "Builds.", {})
    async def build(_):
        return {"content": [{"type": "text", "text": "built"}]}

    servers = {"own": sdk.create_sdk_mcp_server("own", tools=[build])}
    own = options(allowed_tools=["Bash", "mcp__own__build"], mcp_servers=servers)
    async with sdk.ClaudeSDKClient(own) as client, wd.session("job", recover=1):
        await turn(client)
        await turn(client)


async def recover_own_step():
    async with wd.session("job", recover=1) as s:
        try:
            async with s.step("ask"):
                await ask(extra_args={"no-session-persistence": None})
        except StepStalled as stalled:
            return stalled.step


async def slow_reader():
    async with wd.session("job"):
        await ask(pause=8)


async def shared_client():
    async with sdk.ClaudeSDKClient(options()) as client:
        async with wd.session("first") as s:
            await turn(client)
        assert s.budget.tokens == 1100
        async with wd.session("second"):
            await turn(client)


async def slow_person_and_busy_tool():
    async def allow(*_):
        await asyncio.sleep(5)
        return sdk.PermissionResultAllow()

    @sdk.tool("build", "Builds.", {})
    async def build(_):
        for _ in range(10):
            await asyncio.sleep(0.5)
            current_session().touch()
        return {"content": [{"type": "text", "text": "built"}]}

    servers = {"own": sdk.create_sdk_mcp_server("own", tools=[build])}
    own = options(allowed_tools=[], can_use_tool=allow, mcp_servers=servers)
    async with wd.session("job"), sdk.ClaudeSDKClient(own) as client:
        await turn(client)


try:
    print(json.dumps(asyncio.run(globals()[sys.argv[1]]())))
except SessionAborted as error:
    print(json.dumps([error.session_id, error.reason, error.step]))
wd.close()
