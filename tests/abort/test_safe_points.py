"""Where an abort may land, however the threads happen to be scheduled."""

import asyncio
import gc
import sys
from contextlib import contextmanager

import pytest

from agents_sdk import SessionAborted
from agents_sdk._runtime import bytecode
from agents_sdk._runtime.frames import place, stack
from agents_sdk._runtime.safe_points import may_interrupt
from agents_sdk._session.entry import close_run
from support.waiting import wait_for


@contextmanager
def at_each_call_of_an_exit(act):
    """These are where a signal is handled, or another thread gets its turn."""

    def profile(frame, event, _):
        if event == "call" and any(each.f_code is close_run.__code__ for each in stack(frame)):
            act(frame)

    gc.disable()  # Or the finalizers of other tests' objects would count.
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)
        gc.enable()


async def abort_while_awaiting_a_task(wd, operator, at_each_call):
    async def work():
        operator.abort(s)
        await asyncio.Event().wait()

    async def wait():
        async with s:
            task = asyncio.create_task(work())
            while not task.done():
                await asyncio.sleep(0.01)

    s = wd.session()
    watched = at_each_call_of_an_exit(lambda frame: at_each_call(frame, s._run))
    with watched, pytest.raises(SessionAborted):
        await wait()


async def test_no_interrupt_lands_in_the_exit_of_a_block(wd, operator):
    verdicts = {}

    def ask(frame, run):
        verdicts[place(frame)] = may_interrupt(frame, parked=False)
        bytecode._instructions.cache_clear()  # So that the exit itself has to read the code.

    await abort_while_awaiting_a_task(wd, operator, ask)
    assert any(each.startswith("<string>") for each in verdicts)
    assert [each for each, may in verdicts.items() if may] == []


async def test_the_keeper_cannot_close_an_aborted_run_ahead_of_its_exit(wd, operator):
    def let_the_keeper_go_first(frame, run):
        if run.block.has_left:
            run.call_keeper()
            wait_for(lambda: run.closed)

    await abort_while_awaiting_a_task(wd, operator, let_the_keeper_go_first)
