"""An async callback runs once, whatever becomes of the loop that it was meant for."""

import asyncio
import gc
import threading
import warnings

import pytest

from agents_sdk._util import loop_offers
from agents_sdk._util.callback_threads import CallbackThreads
from support.waiting import PATIENCE, wait_for


class NoticingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self.was_given_a_call = threading.Event()
        self.times_asked_if_closed = 0

    def is_closed(self):
        self.times_asked_if_closed += 1
        return super().is_closed()

    def call_soon_threadsafe(self, *args, **kwargs):
        handle = super().call_soon_threadsafe(*args, **kwargs)
        self.was_given_a_call.set()
        return handle


def after_turns(loop, turns, act):
    return loop.call_soon(after_turns, loop, turns - 1, act) if turns else act()


def call_during_a_turn(loop, then):
    """Returns two lists, which get the loop that the callback ran on, and its future."""
    ran_on, calls = [], []

    async def callback():
        assert not asyncio.current_task().cancelling()
        ran_on.append(asyncio.get_running_loop())

    def turn():
        calls.append(CallbackThreads().call(callback, loop, PATIENCE))
        assert loop.was_given_a_call.wait(PATIENCE)
        then()

    loop.call_soon(turn)
    return ran_on, calls


@pytest.mark.parametrize("is_run_again", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2])
def test_its_loop_may_stop_at_any_turn(turns, is_run_again, caplog, monkeypatch):
    monkeypatch.setattr(loop_offers, "PAUSE_SECONDS_MAX", 0.05)
    gc.collect()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        loop = NoticingLoop()
        ran_on, calls = call_during_a_turn(loop, lambda: after_turns(loop, turns, loop.stop))
        loop.run_forever()
        calls[0].result(PATIENCE)
        if is_run_again:
            loop.run_until_complete(asyncio.sleep(0.01))
        loop.close()
        gc.collect()
    assert [each is loop for each in ran_on] == [turns == 2]
    assert [str(each.message) for each in warned if each.category is RuntimeWarning] == []
    assert [each for each in caplog.records if each.name == "asyncio"] == []


@pytest.mark.parametrize("is_closed", [False, True])
def test_it_waits_for_a_loop_that_only_pauses(is_closed, monkeypatch):
    monkeypatch.setattr(loop_offers, "PAUSE_SECONDS_MAX", 10 * PATIENCE)
    loop = NoticingLoop()
    ran_on, calls = call_during_a_turn(loop, loop.stop)
    loop.run_forever()
    enough = loop.times_asked_if_closed + 3
    wait_for(lambda: loop.times_asked_if_closed >= enough or ran_on)
    if not is_closed:
        loop.run_until_complete(asyncio.wrap_future(calls[0], loop=loop))
    loop.close()
    calls[0].result(PATIENCE)
    assert [each is loop for each in ran_on] == [not is_closed]


def test_it_waits_for_a_loop_that_was_paused_already(monkeypatch):
    monkeypatch.setattr(loop_offers, "PAUSE_SECONDS_MAX", PATIENCE)
    loop, ran_on = NoticingLoop(), []

    async def callback():
        ran_on.append(asyncio.get_running_loop())

    call = CallbackThreads().call(callback, loop, 10 * PATIENCE)
    wait_for(lambda: loop.was_given_a_call.is_set() or ran_on)
    loop.run_until_complete(asyncio.wrap_future(call, loop=loop))
    loop.close()
    assert ran_on == [loop]


def test_it_outlasts_the_cancel_with_which_a_loop_ends():
    def cancel_all():
        (task,) = asyncio.all_tasks(loop)
        task.cancel()
        task.add_done_callback(lambda _: loop.stop())

    loop = NoticingLoop()
    ran_on, calls = call_during_a_turn(loop, lambda: after_turns(loop, 1, cancel_all))
    loop.run_forever()
    loop.close()
    assert calls[0].done() and ran_on == [loop]
