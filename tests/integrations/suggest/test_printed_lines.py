"""From real clients' calls to the line that `suggest` prints."""

import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from agents_sdk.asgi import WatchdogMiddleware
from integrations import staging

pytestmark = pytest.mark.timeout(2 * staging.PATIENCE)


def test_it_speaks_in_the_terms_of_instrument(idle_stack, model):
    agent = staging.start(idle_stack, model, Path(__file__).with_name("measured.py"))
    assert agent.popen.wait(staging.PATIENCE) == 0, agent.log
    output = idle_stack.cli("suggest").stdout
    assert "step " not in output
    (line,) = [each.strip() for each in output.splitlines() if "wd.instrument(" in each]
    limits = eval(line, {"wd": SimpleNamespace(instrument=dict)})
    assert limits.keys() == {"first_token", "token_gap", "tools"}
    assert limits["tools"].keys() == {"lookup"} and limits["tools"]["lookup"] >= 10
    idle_stack.watchdog().instrument(**limits)


def test_the_lines_for_real_routes_and_jobs_can_be_pasted(idle_stack):
    idle_stack.agent("""
        import celery, fastapi, httpx
        from concurrent.futures import ThreadPoolExecutor
        from agents_sdk.asgi import WatchdogMiddleware
        wd, app, queue = Watchdog(service="shop"), fastapi.FastAPI(), celery.Celery(broker="memory://")
        app.add_middleware(WatchdogMiddleware, watchdog=wd)
        wd.watch_jobs("celery")
        @app.get("/chats/{chat}")
        async def chat(chat: int):
            await asyncio.sleep(2)
        @queue.task(name="tasks.report")
        def report():
            time.sleep(2)
        async def main():
            transport = httpx.ASGITransport(app)
            async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
                await asyncio.gather(*(client.get(f"/chats/{n}") for n in range(25)))
        asyncio.run(main())
        report.apply()
        with ThreadPoolExecutor(25) as pool:
            list(pool.map(lambda _: report.apply(), range(25)))
    """).finish()
    output = idle_stack.cli("suggest").stdout
    code = textwrap.dedent(output.partition("\n\n")[2])
    assert re.fullmatch(
        r'app = WatchdogMiddleware\(app, watchdog=wd, idle=\d+, routes={"/chats/{chat}": \d+}\)\n'
        r'wd.watch_jobs\("celery", idle=\d+, jobs={"tasks.report": \d+}\)\n',
        code,
    ), output
    exec(code, {"wd": idle_stack.watchdog(), "app": None, "WatchdogMiddleware": WatchdogMiddleware})
