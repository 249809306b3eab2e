import asyncio

import aiohttp

from integrations import staging
from integrations.staging import MODEL, PATIENCE
from support.waiting import until

HEALTHY = [f"healthy-{number}" for number in range(450)]
STEPS = {
    "no_answer": MODEL,
    "pings": MODEL,
    "empty": MODEL,
    "hung_async_tool": "tool hang_async",
    "hung_sync_tool": "tool hang_sync",
}
# asyncio's own pool has as few as five threads, and a sync tool that queued would be slow to start.
PLAYS = ["hung_sync_tool"] * 2 + [*STEPS][:4] * 12
STALLED = {f"stalled-{number}": play for number, play in enumerate(PLAYS)}
IDLE = 8


async def test_of_500_langgraph_sessions_under_fastapi_exactly_the_stalled_50_are_aborted(
    stack, model
):
    service = staging.start(stack, model, staging.PROGRAMS / "many_sessions.py")
    url = f"http://127.0.0.1:{staging.wait_until_said(service, 'listening')['port']}"
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(PATIENCE)
    async with aiohttp.ClientSession(url, connector=connector, timeout=timeout) as http:

        async def ask(play, id, idle=IDLE):
            async with http.get(f"/{play}/{id}", params={"idle": idle}) as response:
                return await response.json()

        assert await ask("one_tool", "warm-up", PATIENCE) == {"answer": "done"}
        healthy = asyncio.gather(*(ask("until_released", id) for id in HEALTHY))
        await until(lambda: all(model.log[id] for id in HEALTHY), lambda: service.log, PATIENCE)
        stalled = asyncio.gather(*(ask(play, id) for id, play in STALLED.items()))
        await until(lambda: len(stack.live_sessions()) == 500, "500 open sessions", PATIENCE)

        assert await stalled == [{"aborted": "no_progress", "step": STEPS[each]} for each in PLAYS]
        await until(lambda: len(stack.alerts.of("session_aborted")) >= 50, "50 outcomes", PATIENCE)
        model.is_released = True
        assert [each.get("answer", "")[-4:] for each in await healthy] == ["done"] * 450

        await until(lambda: not stack.live_sessions(), "the sessions' end", PATIENCE)
        async with http.get("/health") as response:
            assert (await response.json()).items() >= {
                "leaked_threads": 0,
                "blind_spots": [],
            }.items()

    stack.watched_for(0.2)
    assert {each["sessionId"] for each in stack.alerts.events} == set(STALLED)
    for id in STALLED:
        assert stack.alerts.types(sessionId=id) == ["deadlock_detected", "session_aborted"]
        assert not any(each["open"] for each in model.log[id])
