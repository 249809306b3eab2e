"""Another thread runs on while its stack is being read."""

import asyncio
import gc
import sys
import threading
import weakref

import pytest

from agents_sdk._inspect.census import Census
from agents_sdk._runtime import frames
from support.waiting import wait_for


class Busy:
    """A thread whose task blocks in an inner coroutine until `pause`, and then awaits there."""

    def __init__(self):
        self.gate = threading.Lock()
        self.gate.acquire()
        self.thread = threading.Thread(target=self.run)
        self.thread.start()
        wait_for(lambda: self.innermost() == "inner")

    def run(self):
        asyncio.run(self.outer())

    async def outer(self):
        self.task, self.end = asyncio.current_task(), asyncio.Event()
        await self.inner()

    async def inner(self):
        self.gate.acquire()
        await self.end.wait()

    def innermost(self):
        return sys._current_frames()[self.thread.ident].f_code.co_name

    def pause(self):
        if self.innermost() == "inner":
            self.gate.release()
            wait_for(lambda: self.innermost() == "select")


@pytest.fixture
def busy():
    yield (busy := Busy())
    busy.pause()
    busy.task.get_loop().call_soon_threadsafe(busy.end.set)
    busy.thread.join()


def then(function, action):
    def both(*args):
        result = function(*args)
        action()
        return result

    return both


def names(worker):
    return [each.f_code.co_name for each in worker.frames]


def test_a_thread_keeps_its_outer_frames_when_its_task_yields(busy, monkeypatch):
    monkeypatch.setattr(frames, "top_frames", then(frames.top_frames, busy.pause))
    assert "run_until_complete" in names(Census().thread(busy.thread.ident))


def test_a_task_keeps_its_inner_frames_when_it_yields(busy, monkeypatch):
    monkeypatch.setattr(frames, "await_chain", then(frames.await_chain, busy.pause))
    assert names(Census().task_worker(busy.task))[:2] == ["outer", "inner"]


@pytest.mark.parametrize("sees_own_thread", [False, True])
def test_a_reading_leaves_no_frame_to_the_collector(sees_own_thread):
    def read_and_forget():
        census, kept = Census(sees_own_thread), threading.Event()
        census.threads.get()
        census.forget()
        return weakref.ref(kept)

    gc.disable()
    try:
        assert read_and_forget()() is None
    finally:
        gc.enable()
