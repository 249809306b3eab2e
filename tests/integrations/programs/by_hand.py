"""The tools of a hand-written loop."""

import asyncio

import harness

from agents_sdk import current_session


def approve(query):
    with current_session().waiting("approval"):
        harness.time.sleep(harness.LONG)
    return "yes"


def call(name, arguments):
    if name == "hang_async":
        return asyncio.run(harness.hang_async(**arguments))
    return {"approve": approve, "work": harness.lookup}.get(name, getattr(harness, name, None))(
        **arguments
    )


async def acall(name, arguments):
    if name == "hang_async":
        return await harness.hang_async(**arguments)
    return await asyncio.to_thread(call, name, arguments)
