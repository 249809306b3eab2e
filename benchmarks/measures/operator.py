"""From an operator's abort, given the session's id, to `SessionAborted` caught."""

import asyncio
import time

from agents_sdk import SessionAborted
from agents_sdk.wire.address import RedisAddress
from benchmarks import figures
from benchmarks.processes import wait_for
from benchmarks.stack import NAMESPACE, running_stack
from benchmarks.worker import hang, watched
from session_watchdog.store import orders
from session_watchdog.store.client import Namespace, close_client, make_client
from session_watchdog.store.sessions import session_pages

_ABORTS_A_SECOND = 20


def measure(options):
    ids = [f"job-{number}" for number in range(options.pick(100, 10))]
    with running_stack() as stack:
        agent = stack.start(await_aborts, ids=ids)
        wait_for(lambda: stack.live_sessions() == len(ids), "the sessions to open", agent)
        asked = asyncio.run(_abort_each(stack.redis_url, ids))
        return figures.lateness(asked, agent.hear())


async def _abort_each(url, ids):
    """What `session-watchdog abort` does once it has started and connected."""
    client, asked = make_client(RedisAddress.parse(url)), {}
    namespace = Namespace(client, NAMESPACE)
    await client.ping()
    began = time.monotonic()
    for id, offset in zip(ids, figures.offsets(len(ids), _ABORTS_A_SECOND), strict=True):
        await asyncio.sleep(began + offset - time.monotonic())
        asked[id] = time.monotonic()
        pages = session_pages(namespace, session_id=id)
        runs = [each.run async for page in pages for each in page.items]
        await orders.send(namespace, [orders.Order(run, "abort", "Bench.") for run in runs])
    await close_client(client)
    return asked


async def await_aborts(ids):
    watchdog = watched("jobs")

    async def work(id):
        try:
            async with watchdog.session(id):
                await hang()
        except SessionAborted:
            return id, time.monotonic()

    return dict(await asyncio.gather(*map(work, ids)))
