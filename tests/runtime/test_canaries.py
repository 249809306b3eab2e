"""One test for each thing that `agents_sdk._runtime` assumes of Python and its libraries.

When a new version breaks one of these, its name says what has changed.
"""

import asyncio
import collections
import concurrent.futures
import dataclasses
import fcntl
import functools
import multiprocessing
import multiprocessing.pool
import operator
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

import anyio
import anyio.to_thread
import gevent
import greenlet
import pytest

import agents_sdk
from agents_sdk._abort.inject import gated_method
from agents_sdk._runtime import (
    bytecode,
    descriptors,
    frames,
    futures,
    generators,
    greenlets,
    injection,
    pools,
    processes,
    restart,
    safe_points,
    sigterm,
    syscalls,
    tasks,
    threads,
)
from agents_sdk._util.static import attributes_of
from support.waiting import until, wait_for


@contextmanager
def blocked_thread(block, release):
    thread = threading.Thread(target=block, daemon=True)
    thread.start()
    wait_for(lambda: syscalls.system_call(thread.native_id).kind != "none")
    try:
        yield thread
    finally:
        release()
        thread.join()


def top_of(thread):
    return frames.top_frames()[thread.ident]


async def parked(awaitable):
    async def wait():
        return await awaitable

    task = asyncio.create_task(wait())
    await asyncio.sleep(0)
    return task


def test_an_exception_can_be_raised_in_another_thread():
    def spin():
        with suppress(LookupError):
            while True:
                spinning.set()

    spinning = threading.Event()
    (thread := threading.Thread(target=spin, daemon=True)).start()
    spinning.wait()
    assert injection.raise_in_thread(thread.ident, LookupError) == 1
    thread.join()
    injection.leave_slow_path()
    assert threading.get_ident() in next(injection.readings_of_frames())


def test_a_suspended_generator_takes_a_pending_exception_before_the_next_function_starts():
    absorbed = []
    gate = injection.behind_gate(lambda: "ran", LookupError, absorbed.append)
    arm = functools.partial(injection.raise_in_thread, threading.get_ident(), LookupError)
    assert list(map(operator.call, [arm, gate])) == [1, "ran"]
    assert len(absorbed) == 1


async def test_an_await_chain_leads_through_coroutines_and_async_generators():
    async def items():
        yield await asyncio.Event().wait()

    task = await parked(anext(items(), None))
    assert [each.f_code.co_name for each in frames.await_chain(task)] == ["wait", "items", "wait"]
    task.cancel()


async def test_an_await_chain_leads_through_an_awaitable_that_sends_by_hand():
    class ByHand:
        def __await__(self):
            inner = asyncio.Event().wait().__await__()
            yield inner.send(None)

    async def outer():
        await ByHand()

    task = asyncio.create_task(outer())
    await asyncio.sleep(0)
    names = [each.f_code.co_name for each in frames.await_chain(task)]
    task.cancel()
    assert names == ["outer", "__await__", "wait"]


async def test_bytecode_tells_a_generator_at_a_yield_from_one_that_awaits():
    async def items():
        yield
        yield await asyncio.Event().wait()

    await anext(stream := items())
    assert frames.is_at_yield(stream.ag_frame)
    task = await parked(anext(stream))
    assert not frames.is_at_yield(stream.ag_frame)
    task.cancel()


def test_the_exception_that_a_thread_handles_can_be_read():
    assert frames.error_handled_by(threading.get_ident()) is None
    try:
        raise LookupError
    except LookupError as error:
        assert frames.error_handled_by(threading.get_ident()) is error


async def test_a_task_shows_its_context_its_failure_and_a_pending_cancel():
    (variable := ContextVar("canary")).set(1)
    task = asyncio.create_task(asyncio.to_thread(int, "no number"))
    assert tasks.context_of(task)[variable] == 1
    await asyncio.wait([task])
    assert tasks.failure_of(task) is task.exception()
    (unstarted := asyncio.create_task(asyncio.sleep(0))).cancel()
    assert tasks.has_cancel_pending(unstarted)


async def test_a_task_shows_that_it_only_reads_a_stream_s_next_item():
    async def stream():
        yield

    awaited = anext(stream()), anext(stream(), None), asyncio.sleep(0)
    started = [asyncio.ensure_future(each) for each in awaited]
    assert list(map(tasks.is_one_read, started)) == [True, True, False]
    await asyncio.gather(*started)


def test_a_thread_shows_that_it_is_still_being_made():
    assert threads.ident_of(threading.Thread.__new__(threading.Thread)) is None
    assert threads.ident_of(threading.current_thread()) == threading.get_ident()


async def test_a_loop_shows_its_thread_and_calls_tasks_from_known_frames():
    assert tasks.thread_of(tasks.running_loop()) == threading.get_ident()
    assert any(
        tasks.is_loops_frame(each.f_code.co_name) for each in frames.stack(frames.frame_at())
    )


async def test_as_completed_waits_in_a_known_frame():
    task = await parked(next(iter(asyncio.as_completed([asyncio.Future()]))))
    assert any(tasks.takes_first_result(each.f_code.co_name) for each in frames.await_chain(task))
    task.cancel()


@pytest.mark.parametrize("link", [asyncio.gather, asyncio.shield, lambda f: asyncio.wait([f])])
async def test_a_future_s_callbacks_lead_to_the_future_that_its_waiter_is_parked_on(link):
    task = await parked(link(source := asyncio.Future()))
    reached = dict(futures.set_off_by(source))
    assert reached[futures.waiter_of(task)] is (link is asyncio.shield)
    callbacks = futures.callbacks_of(futures.waiter_of(task))
    assert task in [futures.wakes(each) for each, _ in callbacks]
    source.set_result(None)
    await task


async def test_gather_and_wrap_future_show_what_a_cancel_would_reach():
    job = concurrent.futures.Future()
    outer = asyncio.gather(asyncio.wrap_future(job))
    assert job in futures.cancelled_with(outer)
    job.set_result(None)
    await outer


async def test_a_task_can_be_cancelled_without_the_future_that_it_awaits():
    task = await parked(shared := asyncio.Future())
    resume = futures.cancel_and_hold(task, "alone", alone=True)
    await asyncio.sleep(0)
    assert task.cancelling() == 1 and not task.done()
    resume()
    await asyncio.wait([task])
    assert task.cancelled() and not shared.done()


async def test_a_child_s_stream_shows_its_transport():
    child = await asyncio.create_subprocess_exec("true", stdout=subprocess.PIPE)
    assert tasks.transport_of(child.stdout).get_extra_info("pipe")
    await child.communicate()


def test_a_condition_s_waiter_blocks_on_a_private_lock_that_it_lists():
    with blocked_thread((event := threading.Event()).wait, event.set) as thread:
        wait_for(lambda: safe_points.is_condition_wait(top_of(thread)))
        names = frames.locals_of(top_of(thread))
        assert list(threads.waiters_of(names["self"])) == [names["waiter"]]
        assert threads.thread_object(thread.ident) is thread
        assert threads.module_run_by(thread) == "threading"


@pytest.mark.parametrize("module", [threading, asyncio, multiprocessing.get_context("fork")])
def test_a_semaphore_shows_its_slots(module):
    assert threads.most_slots(module.BoundedSemaphore(3)) == 3
    assert threads.free_slots(module.Semaphore(2)) == (
        2 if module in (threading, asyncio) else None
    )


async def test_with_blocks_that_hold_a_semaphore_can_be_counted_apart_from_those_that_wait():
    slots, async_slots = threading.Semaphore(2), asyncio.Semaphore(2)

    async def hold():
        async with async_slots:
            await asyncio.Event().wait()

    holders = [await parked(hold()) for _ in range(3)]
    with slots:
        assert [threads.with_blocks_holding(each) for each in (slots, async_slots)] == [1, 2]
    for each in holders:
        each.cancel()


def occupants(pool):
    return pools.occupants(pool, lambda i: frames.stack(frames.top_frames()[i]), frames.locals_of)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_executors_show_the_jobs_that_have_a_place():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        job = pool.submit((gate := queue.SimpleQueue()).get)
        wait_for(lambda: occupants(pool) == [job] and not pools.is_done(job))
        gate.put(None)
    reader, writer = os.pipe()
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        jobs = [pool.submit(os.read, reader, 1), pool.submit(os.getpid)]
        assert occupants(pool) == jobs[:1]
        os.write(writer, b"x")
        assert pools.worker_pids(pool) == [jobs[1].result()] and pools.is_done(jobs[1])


LIMITER = anyio.CapacityLimiter(1)


async def test_anyio_s_limiter_shows_its_borrowers():
    task = await parked(
        anyio.to_thread.run_sync((gate := queue.SimpleQueue()).get, limiter=LIMITER)
    )
    await until(lambda: occupants(pools.real_limiter(LIMITER)) == [task])
    gate.put(None)
    await task


def test_a_multiprocessing_pool_shows_its_open_requests():
    assert all(hasattr(multiprocessing.pool.Pool, each) for each in pools.POOL_REQUESTS)
    with multiprocessing.pool.ThreadPool(1) as pool:
        result = pool.apply_async((gate := queue.SimpleQueue()).get)
        assert list(pools.open_requests(pool)) == [pools.request_of(result)]
        gate.put(None)
    assert not pools.open_requests(pool)


def test_a_generator_is_found_from_its_frame_and_from_its_reader():
    inner = (each for each in "ab")
    next(outer := (each for each in inner))
    assert generators.generator_of(inner.gi_frame) is inner
    assert generators.is_read_by(outer, inner)


async def test_a_coroutine_shows_the_generator_that_it_loops_over():
    async def items():
        yield

    async def read(unread, looped):
        async for _ in looped:
            await asyncio.sleep(0)

    reader = read(items(), looped := items())
    reader.send(None)
    assert generators.looped_over(reader.cr_frame) == [looped]
    reader.close()


async def test_a_coroutine_shows_its_async_with_blocks_in_order():
    class Gated(nullcontext):
        __exit__ = gated_method(nullcontext.__exit__)

    unused, outer, plain, inner = Gated(), nullcontext(), Gated(), nullcontext()
    async with outer:
        with plain:
            async with inner:
                found, frame = asyncio.Future(), sys._getframe()
                asked = None, plain, unused
                asyncio.get_running_loop().call_soon(
                    lambda: found.set_result([generators.entered_async(frame, e) for e in asked])
                )
                assert await found == [[outer, inner], [inner], []]


def test_a_generator_counts_as_running_while_its_return_is_profiled():
    holder, seen = [(each for each in "ab")], []
    next(holder[0])
    with pytest.raises(LookupError):
        generators.throw_and_hold(holder, LookupError(), lambda: seen.append(holder[0].gi_running))
    assert seen == [True] and generators.references_of_throw() >= 2


async def test_what_an_async_generator_awaits_can_yield_for_it():
    async def items():
        await generators.yield_from_exit()
        yield "own"

    assert [each async for each in items()] == [None, "own"]


def test_bytecode_shows_the_loop_the_line_and_the_handlers_around_an_instruction():
    def look():
        frame = sys._getframe(1)
        at = frame.f_code, frame.f_lasti
        named = bytecode.values_in(bytecode.expression_at(*at), frame, frame.f_locals)
        asked = bytecode.attributes_in(bytecode.loop_around(*at))
        return list(bytecode.handlers_at(*at)), look in list(named), asked

    seen = []
    try:
        with threading.Lock():
            while not seen.count(0):
                seen += [look(), 0]
    except LookupError:
        raise
    assert seen[0] == (["clean-up", "except"], True, {"count"})


def test_entering_a_with_block_is_known_where_an_exception_would_skip_its_exit():
    class Looks:
        def __enter__(self):
            return bytecode.enters_with_block(sys._getframe(1))

        def __exit__(self, *_):
            pass

    with Looks() as is_unsafe:
        assert is_unsafe is (sys.version_info >= (3, 14))


def test_no_abort_is_raised_in_the_sdk_s_own_frames_wherever_its_files_stand():
    package = Path(agents_sdk.__file__).parent
    interruptible = set()
    for file in package.rglob("*.py"):
        name = ".".join(file.relative_to(package.parent).with_suffix("").parts)
        names = {"__name__": name, "frame_at": frames.frame_at}
        if safe_points.may_interrupt(eval(compile("frame_at()", file, "eval"), names), True):
            interruptible.add(name if "_runtime" in name else name.split(".")[1])
    assert interruptible == {"agents_sdk._runtime.call_site", "wire", "workflow"}


def test_the_methods_of_dataclasses_and_named_tuples_are_known_as_the_standard_library_s():
    point, pair = dataclasses.make_dataclass("Point", "x"), collections.namedtuple("Pair", "x y")
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame))
    try:
        assert point(1) == point(1) != pair(1, 2)
    finally:
        sys.setprofile(None)
    assert {"__init__", "__eq__", "<lambda>"} <= {each.f_code.co_name for each in called}
    assert all(map(frames.is_stdlibs, called))
    assert not frames.is_stdlibs(eval("sys._getframe()"))


def test_warnings_pass_over_a_file_that_is_named_like_importlib_s():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn = lambda: warnings.warn("canary", stacklevel=2)  # noqa: E731
        eval(compile("warn()", "x_importlib_bootstrap.py", "eval"), {"warn": warn})
    assert caught[0].filename == __file__


def test_proc_shows_a_thread_s_system_call_and_a_signal_restarts_it_on_another_file():
    reader, writer = os.pipe()
    with blocked_thread(lambda: os.read(reader, 1), lambda: os.close(writer)) as thread:
        wait_for(lambda: list(syscalls.system_call(thread.native_id).descriptors()) == [reader])
        with open(os.devnull) as nothing:
            while thread.is_alive():
                restart.restart(thread.native_id, [reader], nothing.fileno(), 0.01, lambda: True)
        assert descriptors.link_of(reader).startswith("pipe:")


def test_proc_shows_children_the_ends_of_pipes_and_record_locks(tmp_path):
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as child:
        assert processes.children_of_thread()[-1] == child.pid
        found = descriptors.at_other_end([child.stdin.fileno()], processes.descendants(os.getpid()))
        assert [each.pid for each in found] == [child.pid]
    with open(tmp_path / "lock", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert descriptors.holds_record_lock(file.fileno())


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_multiprocessing_process_keeps_its_launcher():
    (child := multiprocessing.get_context("fork").Process(target=int)).start()
    child.join()
    assert processes.launcher_of(child).returncode == 0


def test_a_greenlet_shows_its_frame_and_whom_its_end_wakes():
    awaited = gevent.spawn(gevent.sleep, 600)
    waiter = gevent.spawn(lambda: awaited.join())
    gevent.sleep(0)
    seen = greenlets.seen(greenlets.note_gevents(waiter))
    assert greenlets.parked_frame(seen) is not None and waiter in greenlets.woken_by(awaited)
    greenlets.throw(seen, greenlet.GreenletExit, lambda _: True)
    waiter.join()
    awaited.kill()


async def test_a_stream_leads_to_the_address_of_its_peer():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        transport = vars(reader)[descriptors.TOWARDS_A_TRANSPORT[0]]
        assert descriptors.peer_of_transport(attributes_of(transport)) == listener.getsockname()
        writer.close()
        await writer.wait_closed()


def test_the_signal_module_looks_its_c_functions_up_at_each_call(monkeypatch):
    monkeypatch.setattr(sigterm.MODULE, "signal", lambda *_: print)
    monkeypatch.setattr(sigterm.MODULE, "getsignal", lambda _: repr)
    assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is print
    assert signal.getsignal(signal.SIGTERM) is repr


def test_only_the_main_thread_may_set_handlers():
    source = """if True:
        import concurrent.futures
        from agents_sdk._runtime.sigterm import may_set_handlers as may
        assert may() and not concurrent.futures.ThreadPoolExecutor().submit(may).result()
    """
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_delayed_sigterm_ends_a_process_whose_python_never_runs_again():
    source = """if True:
        import ctypes, operator, functools
        from agents_sdk._runtime import sigterm
        sigterm.delay_default(lambda *_: print("handled"))
        libc = ctypes.PyDLL(None)
        list(map(operator.call, [functools.partial(getattr(libc, "raise"), 15), libc.pause]))
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, b"", b"")


def test_the_keepers_socket_calls_keep_the_gil():
    """The other thread waits for the GIL throughout, and could get it only if a call let go."""
    source = """if True:
        import socket, sys, threading
        from agents_sdk._runtime import processes
        from agents_sdk._util import sockets

        (ours, theirs), turns = socket.socketpair(), []
        sys.setswitchinterval(1_000)
        go = threading.Event()
        threading.Thread(target=lambda: go.wait() and turns.append(1), daemon=True).start()
        go.set()
        for _ in range(5_000):
            assert sockets.send(ours, b"beat") == 4
            assert (sockets.receive(theirs), sockets.receive(theirs)) == (b"beat", b"")
            assert not processes.descendants(0)
        assert not turns
    """
    subprocess.run([sys.executable, "-c", source], check=True)


@pytest.mark.parametrize("has_other_callback", [False, True])
async def test_a_cancelled_task_can_be_run_at_once_unless_a_callback_comes_first(
    has_other_callback,
):
    loop, order, name = asyncio.get_running_loop(), [], ContextVar("name")
    waiter = loop.create_future()
    if has_other_callback:
        waiter.add_done_callback(lambda _: order.append("callback"))

    async def wait():
        name.set("own")
        try:
            await waiter
        except asyncio.CancelledError as error:
            order.append((error.args, name.get(), asyncio.current_task() is task))

    def cancel():
        if wake := futures.cancel_and_wake(task, "why"):
            wake()
        order.append("cancelled")

    task = asyncio.create_task(wait())
    loop.call_soon(cancel)
    await task
    woken = ("why",), "own", True
    assert order == (
        ["cancelled", "callback", woken] if has_other_callback else [woken, "cancelled"]
    )
