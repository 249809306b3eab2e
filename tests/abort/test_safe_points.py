"""Where an abort may land, however the threads happen to be scheduled."""

import asyncio
import gc
import math
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

from abort.ways import library
from agents_sdk import SessionAborted
from agents_sdk._abort import inject, threads
from agents_sdk._abort.threads import ThreadStopper
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import INERT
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
        # So that the exit itself has to read the code.
        bytecode._instructions.cache_clear()
        bytecode.loop_that_asks.cache_clear()

    await abort_while_awaiting_a_task(wd, operator, ask)
    assert any(each.startswith("<string>") for each in verdicts)
    assert [each for each, may in verdicts.items() if may] == []


async def test_the_keeper_cannot_close_an_aborted_run_ahead_of_its_exit(wd, operator):
    def let_the_keeper_go_first(frame, run):
        if run.block.has_left:
            run.call_keeper()
            wait_for(lambda: run.closed)

    await abort_while_awaiting_a_task(wd, operator, let_the_keeper_go_first)


async def test_no_interrupt_lands_between_a_call_and_its_await():
    class Lock:
        def __aenter__(self):
            return asyncio.sleep(0)

        def __aexit__(self, *_):
            caller = sys._getframe(1)
            verdicts.append([may_interrupt(caller, parked) for parked in (False, True)])
            return asyncio.sleep(0)

    verdicts, lock = [], Lock()
    async with lock:
        await lock.__aexit__(*verdicts)
        later = lock.__aexit__()
        await later
    assert verdicts == [[False, True], [True, True], [False, True]]


class Profiler:
    def __init__(self):
        self.verdicts = []

    def __call__(self, *_):
        self.verdicts.append(may_interrupt(sys._getframe(), parked=False))


@pytest.mark.parametrize("form", [lambda each: each, lambda each: each.__call__, partial])
def test_no_interrupt_lands_where_the_collector_would_swallow_it(form):
    profiler = Profiler()
    gc.callbacks.append(hook := form(profiler))
    try:
        gc.collect()
    finally:
        gc.callbacks.remove(hook)
    hook()
    assert profiler.verdicts[-2:] == [False, True]


def test_no_interrupt_lands_in_what_a_dropped_object_leaves_to_do():
    profiler = Profiler()
    weakref.finalize(Profiler(), profiler)
    assert profiler.verdicts == [False]


SLOW = library(
    "slow",
    """
def compute(run, began, seconds, done):
    began.append(True)
    while run.stop is None:
        pass
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass
    done.append(True)

async def then_await(*arguments):
    compute(*arguments)
    await asyncio.Event().wait()

def then_read(*arguments):
    one, other = socket.socketpair()
    with one, other:
        compute(*arguments)
        one.recv(1)
""",
)


def through_a_future(coroutine):
    """As a bridge from sync code does. The loop then has no main task to cancel."""

    async def forward():
        try:
            await coroutine
        except BaseException as error:
            result.set_exception(error)

    with closing(asyncio.new_event_loop()) as loop:
        result, task = loop.create_future(), loop.create_task(forward())
        try:
            loop.run_until_complete(result)
        finally:
            task.cancel()
            loop.run_until_complete(task)
            result.exception()


CALLS = {
    "asyncio.run": lambda *arguments: asyncio.run(SLOW.then_await(*arguments)),
    "a future": lambda *arguments: through_a_future(SLOW.then_await(*arguments)),
    "blocking": SLOW.then_read,
}


def abort_once_begun(operator, s, began, call, is_main):
    def work():
        with pytest.raises(SessionAborted), s:
            call()

    def abort():
        wait_for(lambda: began)
        operator.abort(s)

    here, there = (work, abort) if is_main else (abort, work)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(there)
        here()
        job.result()


@pytest.mark.parametrize("is_main", [True, False], ids=["signal", "injection"])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("seconds", "grace"), [(0.15, 60), (math.inf, 2)], ids=["slow", "stuck"])
def test_a_library_gets_time_to_reach_its_next_wait(
    make_watchdog, operator, is_main, call, seconds, grace, monkeypatch
):
    monkeypatch.setattr(threads, "_LIBRARY_SECONDS", grace)
    s, began, done = make_watchdog(abort_grace=grace).session(), [], []
    abort_once_begun(operator, s, began, lambda: CALLS[call](s._run, began, seconds, done), is_main)
    assert bool(done) == (seconds != math.inf)


@pytest.mark.parametrize("is_main", [True, False], ids=["signal", "injection"])
def test_a_plain_library_s_time_does_not_grow_with_the_grace(make_watchdog, operator, is_main):
    s, began, done = make_watchdog(abort_grace=1000).session(), [], []
    abort_once_begun(operator, s, began, lambda: SLOW.compute(s._run, began, 20, done), is_main)
    assert not done


@pytest.mark.parametrize("is_main", [True, False], ids=["signal", "injection"])
def test_a_finalizer_that_spins_is_interrupted_after_all(wd, operator, is_main):
    s, began, done = wd.session(), [], []

    def close():
        began.append(until := time.monotonic() + 20)
        while time.monotonic() < until:
            sorted(range(10), key=lambda each: -each)
        done.append(True)

    abort_once_begun(operator, s, began, weakref.finalize(operator, close), is_main)
    assert not done


def test_a_thread_that_got_the_abort_from_a_task_has_time_to_clean_up(wd, operator):
    cleaned = []

    async def get_abort(s):
        with s.shield():
            operator.abort(s)
            wait_for(lambda: s._run.stop)
        s.touch()

    def work():
        with wd.session() as s:
            try:
                through_a_future(get_abort(s))
            finally:
                time.sleep(0.2)
                cleaned.append(True)

    with ThreadPoolExecutor() as pool, pytest.raises(SessionAborted):
        pool.submit(work).result()
    assert cleaned


def test_a_pause_of_the_whole_process_does_not_make_a_thread_look_blocked(monkeypatch):
    delicate = library("anyio", "def frame(): import sys; return sys._getframe()").frame()
    monkeypatch.setattr(ThreadStopper, "_can_wait", lambda *_: False)
    thread, armed = Worker(1, [delicate], thread=1), []
    monkeypatch.setattr(inject, "arm", lambda *_: armed.append(True))
    stopper = ThreadStopper(INERT, Stop("operator", None, None, "incident", 5), None)
    for now in 0, 0.002, 1:
        stopper.interrupt(thread, 1, None, now)
    assert not armed
    for now in 1.05, 1.1, 1.15:
        stopper.interrupt(thread, 1, None, now)
    assert armed


def test_a_loop_that_a_thread_runs_to_clean_up_has_its_time(wd, operator):
    loop, done = asyncio.new_event_loop(), []

    async def clean_up():
        await asyncio.sleep(0.3)
        done.append(True)

    with pytest.raises(SessionAborted), wd.session() as s:
        try:
            operator.abort(s)
            time.sleep(600)
        finally:
            loop.run_until_complete(clean_up())
    loop.close()
    assert done
