"""A session in a generator whose reader has stopped reading."""

import asyncio
import threading

import pytest

from agents_sdk import SessionAborted
from support.waiting import until, wait_for


@pytest.fixture
def wd(make_watchdog):
    return make_watchdog(abort_grace=1)


def generator_threads():
    return [each for each in threading.enumerate() if each.name.endswith("-generator")]


@pytest.mark.parametrize("taken", ["inside", "outside"])
def test_a_sync_one_lets_go_and_does_not_look_finished(wd, operator, taken):
    slots = {"inside": threading.Semaphore(1), "outside": threading.Semaphore(1)}

    def chunks():
        with slots["outside"], wd.session() as s, slots["inside"]:
            yield s
            pytest.fail("It ran on after the abort.")

    stream = chunks()
    operator.abort(next(stream))
    assert operator.wait("aborted")["cause"]["stuckAt"].endswith("in chunks")
    assert slots[taken].acquire(blocking=False)
    with pytest.raises(ValueError, match="already executing"):
        next(stream)
    del stream
    wait_for(lambda: not generator_threads())


def test_a_reader_that_soon_comes_back_gets_the_abort(make_watchdog, operator):
    def chunks():
        with make_watchdog(abort_grace=600).session() as s:
            yield s
            threading.Event().wait()

    stream = chunks()
    operator.abort(s := next(stream))
    operator.wait("opened")
    s.touch()
    with pytest.raises(SessionAborted):
        next(stream)


async def test_an_async_one_lets_go_and_keeps_its_error_for_the_next_read(wd, operator):
    slots = asyncio.Semaphore(1)

    async def chunks():
        try:
            async with wd.session() as s, slots:
                yield s
                pytest.fail("It ran on after the abort.")
        except SessionAborted as error:
            yield error

    stream = chunks()
    operator.abort(await anext(stream))
    (report,) = await until(lambda: operator.reports("aborted"))
    assert report["cause"]["stuckAt"].endswith("in chunks")
    assert not slots.locked()
    assert isinstance(await anext(stream), SessionAborted)


@pytest.mark.parametrize("entered", ["async with", "with"])
async def test_where_it_must_finish_to_let_go_its_reader_is_cancelled(wd, operator, entered):
    slots = asyncio.Semaphore(1)

    async def around_async_with():
        async with slots, wd.session() as s:
            yield s

    async def inside_with():
        with wd.session() as s:
            async with slots:
                yield s

    async def read():
        async for s in around_async_with() if entered == "async with" else inside_with():
            operator.abort(s)
            await asyncio.Event().wait()

    reader = asyncio.create_task(read())
    await until(lambda: operator.reports("aborted") and reader.done())
    assert reader.cancelled() and not slots.locked()
