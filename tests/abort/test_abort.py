"""What an abort looks like from inside the agent."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import SessionAborted, current_session
from agents_sdk._abort.processes_and_sockets import end_process
from agents_sdk._runtime.safe_points import may_interrupt
from support.waiting import until, wait_for


def forever():
    return asyncio.Event().wait()


async def test_except_exception_cannot_swallow_it_but_the_caller_can(wd, operator):
    with pytest.raises(SessionAborted) as caught:
        async with wd.session("ticket") as s:
            with s.step("model"):
                incident = operator.abort(s)
                while True:
                    with contextlib.suppress(Exception):
                        await forever()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.session_id, error.reason, error.step) == ("ticket", "operator", "model")
    assert error.incident_id == incident
    assert "'ticket' was aborted for operator in step 'model'" in str(error)
    assert asyncio.current_task().cancelling() == 0


async def test_a_body_that_swallows_it_and_returns_is_still_aborted(wd, operator):
    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            operator.abort(s)
            with contextlib.suppress(asyncio.CancelledError):
                await forever()


async def test_an_error_in_the_clean_up_is_kept_as_the_cause(wd, operator):
    async def child():
        try:
            await forever()
        finally:
            raise KeyError("in clean-up")

    with pytest.raises(SessionAborted) as caught:
        async with wd.session() as s, asyncio.TaskGroup() as group:
            group.create_task(child())
            await asyncio.sleep(0)
            operator.abort(s)
    assert [type(each) for each in caught.value.__cause__.exceptions] == [KeyError]


async def test_a_task_that_dies_of_its_stopped_job_is_not_logged(wd, operator):
    async def waits_on(job):
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        await asyncio.wrap_future(job)

    with ThreadPoolExecutor(1) as pool, pytest.raises(SessionAborted):
        async with wd.session() as s:
            began = threading.Event()
            job = pool.submit(lambda: began.set() or threading.Event().wait())
            tasks = [asyncio.create_task(waits_on(job))]
            await until(began.is_set)
            incident = operator.abort(s)
            await asyncio.wait(tasks)
    await until(lambda: operator.reports("aborted", incident=incident))
    assert isinstance(tasks[0]._exception, SessionAborted)
    assert not tasks[0]._log_traceback


async def test_clean_up_may_touch_and_step(wd, operator):
    cleaned = []

    async def work():
        try:
            await forever()
        finally:
            with current_session().step("clean up"):
                await asyncio.sleep(0.01)
                current_session().touch()
            cleaned.append(True)

    with pytest.raises(SessionAborted):
        async with wd.session() as s, asyncio.TaskGroup() as group:
            group.create_task(work())
            await asyncio.sleep(0)
            operator.abort(s)
            await work()
    assert cleaned == [True, True]


@pytest.mark.parametrize("order", ["foreign first", "ours first"])
async def test_a_foreign_cancel_wins(wd, operator, order):
    cleaning, sessions = asyncio.Event(), []

    async def work():
        async with wd.session() as s:
            sessions.append(s)
            try:
                await forever()
            finally:
                cleaning.set()
                await forever()

    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    first, second = task.cancel, lambda: operator.abort(sessions[0])
    if order == "ours first":
        first, second = second, first
    first()
    await cleaning.wait()
    second()
    await asyncio.wait([task])
    assert task.cancelled()
    assert task.cancelling() == 1


def test_keyboard_interrupt_wins(wd, operator):
    with pytest.raises(KeyboardInterrupt), wd.session() as s:
        try:
            operator.abort(s)
            time.sleep(60)
        finally:
            raise KeyboardInterrupt


async def test_a_plain_with_works_in_a_coroutine(wd, operator):
    with pytest.raises(SessionAborted), wd.session() as s:
        operator.abort(s)
        await forever()
    await asyncio.sleep(0)


async def test_a_session_inside_the_users_own_context_manager_is_cancelled(wd, operator):
    @contextlib.asynccontextmanager
    async def watched():
        async with contextlib.AsyncExitStack() as stack:
            yield await stack.enter_async_context(wd.session())

    with pytest.raises(SessionAborted):
        async with watched() as s:
            operator.abort(s)
            await forever()


def test_a_pool_thread_that_only_entered_the_block_is_left_alone(wd, operator):
    """A web framework enters a sync dependency in one job of its pool, and exits in another."""

    @contextlib.contextmanager
    def dependency():
        with wd.session() as s:
            yield s

    def neighbour(incident):
        wait_for(lambda: operator.reports("opened", incident=incident))
        for _ in range(20):
            time.sleep(0.005)
        return "unharmed"

    manager = dependency()
    with ThreadPoolExecutor(1) as pool:
        s = pool.submit(manager.__enter__).result()
        assert pool.submit(neighbour, operator.abort(s)).result() == "unharmed"
        with pytest.raises(SessionAborted):
            pool.submit(manager.__exit__, None, None, None).result()


async def test_a_shield_holds_the_abort_but_not_the_grace_period(make_watchdog, operator):
    released = []
    with pytest.raises(SessionAborted):
        async with make_watchdog(abort_grace=0.1).session() as s:
            s.on_abort(lambda: released.append(True))
            with s.shield():
                operator.abort(s)
                await until(lambda: operator.reports("failed"))
                s.touch()
                assert released == []
                released.append("shield ended")
            released.append("went on")
    assert released[0] == "shield ended" and "went on" not in released


def test_a_shield_holds_back_the_signal(make_watchdog, operator):
    with pytest.raises(SessionAborted), make_watchdog(abort_grace=0.1).session() as s, s.shield():
        operator.abort(s)
        failure = operator.wait("failed")
    assert failure["blockExited"] is False


async def test_an_unrelated_session_on_the_same_task_finishes_first(make_watchdog, operator):
    wd, finished = make_watchdog(abort_grace=0.1), []
    with pytest.raises(SessionAborted) as caught:
        async with wd.session("outer") as outer:
            async with wd.session("unrelated", parent=False) as inner:
                operator.abort(outer)
                await until(lambda: operator.reports("failed"))
                inner.touch()
                finished.append(True)
            await forever()
    assert (caught.value.session_id, finished) == ("outer", [True])


async def test_children_go_with_their_parent_and_only_the_outermost_edge_raises(wd, operator):
    seen = []

    async def in_background():
        try:
            async with wd.session("background"):
                await forever()
        except SessionAborted as error:
            seen.append(error.reason)

    with pytest.raises(SessionAborted) as caught:
        async with wd.session("parent") as parent:
            background = asyncio.create_task(in_background())
            await asyncio.sleep(0)
            with contextlib.suppress(Exception):
                async with wd.session("nested"):
                    operator.abort(parent)
                    await forever()
            seen.append("the parent went on")
    await background
    assert (caught.value.session_id, seen) == ("parent", ["parent_aborted"])
    await until(lambda: len(operator.reports("aborted")) == 3)
    reasons = {r["session"]["id"]: r["cause"]["reason"] for r in operator.reports("aborted")}
    assert reasons == {
        "parent": "operator",
        "nested": "parent_aborted",
        "background": "parent_aborted",
    }


async def test_a_childs_abort_leaves_its_parent_running(wd, operator):
    async with wd.session("parent") as parent:
        with pytest.raises(SessionAborted, match="child"):
            async with wd.session("child") as child:
                operator.abort(child)
                await forever()
        assert current_session() is parent
        parent.touch()
        await asyncio.sleep(0)


async def test_releases_run_last_first_and_before_the_caller_hears(wd, operator, caplog):
    order, loop = [], asyncio.get_running_loop()

    async def on_the_loop():
        order.append(("async", asyncio.get_running_loop() is loop))

    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            s.on_abort(lambda: order.append(("plain", threading.current_thread().name)))
            s.on_abort(lambda: 1 / 0)
            s.on_abort(on_the_loop)
            operator.abort(s)
            await forever()
    assert order == [("async", True), ("plain", "session-watchdog-callback")]
    await until(lambda: "ZeroDivisionError" in caplog.text)


def test_a_release_that_hangs_does_not_hold_up_the_next(make_watchdog, operator):
    stuck, released = threading.Event(), threading.Event()
    with pytest.raises(SessionAborted), make_watchdog(abort_grace=0.3).session() as s:
        s.on_abort(released.set)
        s.on_abort(stuck.wait)
        operator.abort(s)
        time.sleep(60)
    assert released.wait(30)
    operator.wait("aborted")
    stuck.set()


async def test_nothing_is_released_when_the_session_ends_well(wd, operator):
    called = []
    async with wd.session() as s:
        s.on_abort(lambda: called.append(True))
        task = s.own(asyncio.create_task(forever()))
    await until(lambda: wd.health().sessions == 0 and not wd._runner.holder.runs)
    assert not called and not task.done()
    task.cancel()


async def test_what_is_owned_is_ended_and_strays_are_listed(wd, operator):
    left, right = socket.socketpair()
    script = "trap '' TERM; sleep 600 & echo $!; wait"
    with pytest.raises(SessionAborted), left:
        async with wd.session() as s:
            s.own(left)
            child = subprocess.Popen(script, shell=True, stdout=-1, start_new_session=True)
            s.own(child).stdout.readline()
            owned = s.own(asyncio.create_task(forever()))
            stray = asyncio.create_task(forever(), name="shared reader")
            await asyncio.sleep(0)
            operator.abort(s)
            await forever()
    with right, child:
        assert right.recv(1) == b""
        assert child.poll() == -signal.SIGKILL
        assert child.stdout.read() == b"", "the rest of its group has gone too"
    assert owned.cancelled() and not stray.done()
    (report,) = await until(lambda: operator.reports("aborted"))
    assert [each["name"] for each in report["strayTasks"]] == ["shared reader"]
    stray.cancel()


async def test_a_stray_task_may_touch_after_the_abort(wd, operator):
    async def reader(s):
        while True:
            await asyncio.sleep(0.001)
            if go.is_set():
                s.touch()
                with s.step("read"):
                    return "unharmed"

    go = asyncio.Event()
    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            stray = asyncio.create_task(reader(s))
            operator.abort(s)
            await forever()
    go.set()
    assert await stray == "unharmed"


def test_without_interrupts_only_a_touch_raises(make_watchdog, operator):
    wd, reached = make_watchdog(interrupt=False, abort_grace=0.1), []
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL
    with pytest.raises(SessionAborted), wd.session() as s:
        operator.abort(s)
        operator.wait("failed")
        reached.append("the touch")
        s.touch()
        reached.append("too far")
    assert reached == ["the touch"]


def test_the_hosts_own_signal_handler_stays_and_python_code_is_still_freed(make_watchdog, operator):
    calls = []
    signal.signal(signal.SIGURG, handler := lambda *_: calls.append(True))
    try:
        with pytest.raises(SessionAborted), make_watchdog().session() as s:
            operator.abort(s)
            while True:
                time.sleep(0.005)
        assert signal.getsignal(signal.SIGURG) is handler and not calls
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL)


def test_an_observed_session_is_never_aborted(make_watchdog, operator):
    with make_watchdog(observe=True).session() as s:
        operator.abort(s)
        operator.wait("snapshot")
        s.touch()
    operator.wait("ended")


async def test_a_stray_tasks_thread_is_left_alone_with_it(wd, operator):
    left, right = socket.socketpair()

    async def shared_reader():
        return [await asyncio.to_thread(left.recv, 1) for _ in range(2)]

    with left, right:
        with pytest.raises(SessionAborted):
            async with wd.session() as s:
                stray = asyncio.create_task(shared_reader())
                await asyncio.sleep(0)
                operator.abort(s)
                await forever()
        await until(lambda: operator.reports("aborted"))
        right.send(b"ok")
        assert await stray == [b"o", b"k"]


@pytest.mark.parametrize("how", ["owned", "given up on"])
async def test_a_thread_that_no_task_awaits_any_more_is_still_the_sessions(wd, operator, how):
    left, right = socket.socketpair()
    started = threading.Event()

    def read():
        started.set()
        left.recv(1)

    with left, right:
        with pytest.raises(SessionAborted):
            async with wd.session() as s:
                task = asyncio.create_task(asyncio.to_thread(read))
                await until(started.is_set)
                s.own(task) if how == "owned" else task.cancel()
                operator.abort(s)
                await forever()
        await until(lambda: operator.reports("aborted"))
        right.setblocking(False)
        assert right.recv(1) == b""


def test_the_clean_up_around_an_inner_loop_gets_its_time(wd, operator):
    cleaned = []

    async def hang():
        operator.abort(current_session())
        await forever()

    def work():
        with wd.session():
            try:
                asyncio.run(hang())
            finally:
                began = time.monotonic()
                while time.monotonic() < began + 0.2:
                    pass
                cleaned.append(True)

    with ThreadPoolExecutor() as pool, pytest.raises(SessionAborted):
        pool.submit(work).result()
    assert cleaned


def test_no_interrupt_lands_in_a_helper_that_asyncio_calls():
    class Socket:
        def fileno(self):
            verdicts.append(may_interrupt(sys._getframe(1), parked=False))
            return reader.fileno()

    verdicts, (reader, writer) = [], socket.socketpair()
    with reader, writer, contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.remove_reader(Socket())
    assert verdicts and not any(verdicts)


def test_an_owned_shell_is_signalled_before_its_child(monkeypatch):
    order, kill = [], os.kill
    monkeypatch.setattr(os, "kill", lambda pid, number: (order.append(pid), kill(pid, number)))
    with subprocess.Popen("sleep 600 & echo $!; wait", shell=True, stdout=-1) as shell:
        child = int(shell.stdout.readline())
        end_process(shell.pid, False, lambda: shell.poll() is None, limit=20)
    assert order[:2] == [shell.pid, child]
    assert shell.returncode == -signal.SIGTERM
