"""Sessions as plain objects: context, limits, and bad arguments."""

import asyncio
import gc
import math
import subprocess
import sys
import threading
import weakref

import pytest

from agents_sdk import Watchdog, current_session
from support.waiting import until, wait_for


def test_importing_starts_no_thread_and_configures_no_logging():
    script = """if True:
        import logging, signal, sys, threading
        from agents_sdk import *
        assert threading.active_count() == 1
        assert not logging.getLogger().handlers and not logging.getLogger("agents_sdk").handlers
        assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL
        assert not {"session_watchdog", "click", "rich", "structlog", "psutil"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_outside_a_session_everything_does_nothing():
    s, lock = current_session(), threading.Lock()
    with s, s.step("a"), s.waiting("b", on="c"), s.shield(), s.acquire(lock, "lock"):
        assert lock.locked()
        s.touch("d"), s.note(e=1), s.record("f", 1, 2), s.on_abort(print), s.on_warning(print)
    assert not lock.locked()
    assert (s.id, s.run_id, s.remaining()) == (None, None, math.inf)


async def test_the_current_session_follows_the_context(wd):
    async with wd.session("outer") as outer:
        with outer.step("a"):
            assert await asyncio.to_thread(current_session) is outer
            with wd.session("inner") as inner:
                assert current_session() is inner
            assert current_session() is outer
    assert current_session().id is None


def test_each_entry_is_a_run_of_its_own(wd):
    s = wd.session("same")
    with s:
        first = s.run_id
        with pytest.raises(RuntimeError, match="open already"), s:
            pass
    with s:
        assert s.run_id not in (first, None)


def test_remaining_is_the_nearest_enclosing_timeout(wd):
    with wd.session() as free:
        assert free.remaining() == math.inf
    with wd.session(timeout=1000) as parent:
        with parent.step("a", timeout=100), wd.session(timeout=500) as child:
            assert 50 < child.remaining() <= 100
            with child.step("b", timeout=1e-9):
                assert child.remaining() == 0
        assert 500 < parent.remaining() <= 1000


@pytest.mark.parametrize(
    ("outer", "inner", "seconds"),
    [
        ({}, {}, 300),
        ({"idle": 1800}, {}, 1800),
        ({"idle": math.inf}, {}, math.inf),
        ({"idle": 1800}, {"idle": 300}, 300),
        ({"idle": 1800}, {"parent": False}, 300),
    ],
)
def test_a_child_that_leaves_out_idle_has_its_parents(wd, outer, inner, seconds):
    with wd.session(**outer), wd.session(**inner), wd.session() as grandchild:
        assert grandchild._run.root.idle == seconds


def test_interleaved_generators_are_not_each_others_children(wd):
    def chunks(name):
        with wd.session(name) as s:
            while True:
                with s.step("chunk"):
                    yield s

    left, right = chunks("left"), chunks("right")
    for _ in range(1000):
        a, b = next(left), next(right)
    assert current_session().id is None
    assert a._run.parent is None and b._run.parent is None
    assert len(a._run.scopes) == len(b._run.scopes) == 1
    assert sum(type(each).__name__ == "Step" for each in gc.get_objects()) < 100
    left.close(), right.close()


async def test_a_generator_may_be_finalised_in_another_context(wd):
    async def chunks():
        async with wd.session() as s:
            with s.step("stream"):
                yield s

    stream = chunks()
    await asyncio.create_task(anext(stream))
    await asyncio.create_task(stream.aclose())
    assert wd.health().sessions == 0


async def test_an_ended_session_keeps_nothing_of_its_task_alive(wd):
    class Payload:
        pass

    async def work():
        payload = Payload()
        async with wd.session() as s:
            with s.step("a"):
                s.on_abort(lambda: payload)
                return s, weakref.ref(payload)

    _kept, payload = await asyncio.create_task(work())
    await until(lambda: gc.collect() is not None and payload() is None)


async def test_the_loop_gets_its_exception_handler_back(wd):
    loop, seen = asyncio.get_running_loop(), []
    loop.set_exception_handler(handler := lambda _, context: seen.append(context["message"]))
    async with wd.session():
        loop.call_exception_handler({"message": "passed on"})
    assert (loop.get_exception_handler(), seen) == (handler, ["passed on"])


def test_one_keeper_serves_any_number_of_sessions(wd, operator):
    before = threading.active_count()
    sessions = [wd.session(parent=False).__enter__() for _ in range(600)]
    wait_for(lambda: operator.client.zcard(operator.keys("sessions")) == 600)
    assert threading.active_count() <= before
    assert wd.health().sessions == 600
    for s in reversed(sessions):
        s.__exit__(None, None, None)
    wait_for(lambda: operator.client.zcard(operator.keys("sessions")) == 0)


LIMITS = [
    lambda wd, value: wd.session(idle=value),
    lambda wd, value: wd.session(timeout=value),
    lambda wd, value: wd.session(warn_after=value),
    lambda wd, value: wd.session(max_task_age=value),
    lambda wd, value: wd.session(max_repeats=value),
    lambda wd, value: wd.session().step("a", idle=value),
    lambda wd, value: wd.session().step("a", timeout=value),
    lambda wd, value: wd.session().waiting("a", timeout=value),
    lambda wd, value: wd.session().acquire(threading.Lock(), "a", timeout=value),
    lambda wd, value: Watchdog(lease=value),
    lambda wd, value: Watchdog(abort_grace=value),
]


@pytest.mark.parametrize("value", [0, -1, math.nan, -math.inf, "30", True])
def test_a_bad_limit_is_refused_with_its_value_and_the_mend(wd, value):
    for use in LIMITS:
        with pytest.raises((ValueError, TypeError), match=f"={value!r} .*Give"):
            use(wd, value)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda wd: wd.session(""), "0 bytes long. Give 1 to 256"),
        (lambda wd: wd.session("é" * 129), "258 bytes long"),
        (lambda wd: wd.session("\ud800"), "not valid Unicode"),
        (lambda wd: wd.session(42), "42, which is not text"),
        (lambda wd: wd.session(labels={"a": 1}), "label 'a' is 1"),
        (lambda wd: wd.session(labels={str(n): "" for n in range(33)}), "at most 32 labels"),
        (lambda wd: wd.session(parent="other"), "not a session"),
        (lambda wd: wd.session().step(None), "not text"),
        (lambda wd: wd.session().own("a file"), "child process, a socket or a task"),
        (lambda wd: wd.session().on_abort(None), "cannot be called"),
        (lambda wd: wd.session().acquire("lock", "a"), "Pass a lock"),
        (lambda wd: wd.session().acquire(asyncio.Lock(), "a").__enter__(), "async with"),
        (lambda wd: Watchdog("http://user:hunter2@host"), r"http://\S*\*\*\*@host"),
        (lambda wd: Watchdog(namespace="n" * 65), "65 bytes long"),
    ],
)
def test_a_bad_argument_names_its_cause(wd, use, message):
    with pytest.raises((ValueError, TypeError), match=message):
        use(wd)


def test_endless_nesting_is_refused(wd):
    def recurse():
        with wd.session():
            recurse()

    with pytest.raises(RuntimeError, match="nested 100 deep"):
        recurse()
    assert wd.health().sessions == 0
