"""An abort stops those who wait for a task. That must not fill the host's log."""

import asyncio
import gc
import weakref

import pytest

from agents_sdk import SessionAborted
from agents_sdk._errors import Abort
from support.waiting import until


async def test_an_abort_that_nobody_retrieves_is_not_logged(wd, caplog):
    async def aborted():
        raise Abort

    async with wd.session():
        await asyncio.wait([asyncio.create_task(aborted())])
        gc.collect()
    assert "never retrieved" not in caplog.text


async def ended():
    return
    yield


async def closed():
    raise OSError("The stream is closed.")
    yield


class Closed:
    async def __anext__(self):
        raise OSError("The stream is closed.")


async def faulty():
    raise ValueError("The program's own fault.")


AWAITED = {
    "end": lambda: anext(ended()),
    "error": lambda: anext(closed()),
    "default": lambda: anext(closed(), None),
    "class": lambda: anext(Closed()),
    "no read": faulty,
}


@pytest.mark.parametrize("recover", [0, 1])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("awaited", AWAITED)
async def test_a_read_that_the_abort_cut_off_is_not_logged(
    stack, caplog, awaited, is_late, recover
):
    """Libraries read in a task, for a time limit. An error from before the abort is the host's."""
    reads, held = [], []

    async def start_read():
        held.append(asyncio.ensure_future(AWAITED[awaited]()))
        reads.append(weakref.ref(held[0]))
        await asyncio.wait(held)

    async def read():
        if not is_late:
            await start_read()
        try:
            await asyncio.Event().wait()
        finally:
            if is_late:
                await start_read()
            held.clear()

    session = stack.watchdog().session(idle=0.3, recover=recover)
    with pytest.raises(SessionAborted):
        async with session, session.step("reply"):
            await read()

    def is_collected():
        gc.collect()
        return reads[0]() is None

    await until(is_collected)
    is_hosts = awaited == "no read" or not (is_late or awaited == "end")
    assert ("never retrieved" in caplog.text) == is_hosts
