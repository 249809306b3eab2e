"""The pytest fixture, used as its users would."""

import asyncio
import math
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agents_sdk import Budget, SessionAborted, StepStalled, Watchdog, current_session
from agents_sdk._keeper.obeyer import Obeyer
from agents_sdk.asgi import WatchdogMiddleware
from agents_sdk.testing import watchdog as watchdog
from support.schemas import strict

ABORTED = ["deadlock_detected", "session_aborted"]


def story(watchdog):
    for event in watchdog.events():
        strict("event").validate(event.raw | {"epoch": "0" * 16})
    return [event.type for event in watchdog.events()]


def order(wd, done, **options):
    with wd.session("order-1", **options) as s:
        for name in ("reserve", "charge", "ship"):
            with s.step(name):
                done.append(name)


async def async_order(wd, done, **options):
    async with wd.session("order-1", **options) as s:
        for name in ("reserve", "charge", "ship"):
            async with s.step(name):
                done.append(name)


def in_thread(*arguments, **options):
    with ThreadPoolExecutor() as pool:
        pool.submit(order, *arguments, **options).result()


def in_task(*arguments, **options):
    asyncio.run(async_order(*arguments, **options))


def with_plain_steps_in_task(wd, done, **options):
    async def main():
        async with wd.session("order-1", **options) as s:
            for name in ("reserve", "charge", "ship"):
                with s.step(name):
                    await asyncio.sleep(0)
                    done.append(name)

    asyncio.run(main())


def with_steps_in_a_job(wd, done, **options):
    def work(s):
        for name in ("reserve", "charge", "ship"):
            with s.step(name):
                done.append(name)

    async def main():
        async with wd.session("order-1", **options) as s:
            await asyncio.to_thread(work, s)

    asyncio.run(main())


WAYS = [order, in_thread, in_task, with_plain_steps_in_task, with_steps_in_a_job]


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_the_abort_comes_at_the_chosen_step_however_quick_it_is(watchdog, way, after):
    watchdog.abort_at("charge", after=after)
    done = []
    with pytest.raises(SessionAborted) as caught:
        way(watchdog, done)
    assert done == (["reserve", "charge"] if after else ["reserve"])
    error = caught.value
    assert (error.reason, error.step) == ("no_progress", "charge")
    assert error.stuck_at.startswith("test_fixture.py:")
    assert story(watchdog) == ABORTED
    assert {each.incident_id for each in watchdog.events()} == {error.incident_id}
    strict("snapshot").validate(snapshot := watchdog.snapshot(error.incident_id))
    assert snapshot["stagnantStep"] == "charge"
    way(watchdog, done)
    assert done[-3:] == ["reserve", "charge", "ship"]


@pytest.mark.parametrize("way", WAYS)
def test_a_stall_that_nobody_handles_aborts_a_session_with_recover(watchdog, way):
    watchdog.abort_at("charge")
    done = []
    with pytest.raises(SessionAborted):
        way(watchdog, done, recover=1)
    assert done == ["reserve"]
    assert story(watchdog)[-1] == "session_aborted"


@pytest.mark.parametrize("is_async", [False, True])
def test_recover_stops_only_the_step_until_it_is_used_up(watchdog, is_async):
    watchdog.abort_at("search", times=math.inf)
    stalls = []

    def retry():
        with watchdog.session(recover=2) as s:
            while True:
                try:
                    with s.step("search"):
                        return
                except StepStalled as error:
                    stalls.append(error.step)

    async def retry_async():
        async with watchdog.session(recover=2) as s:
            while True:
                try:
                    async with s.step("search"):
                        return
                except StepStalled as error:
                    stalls.append(error.step)

    with pytest.raises(SessionAborted):
        asyncio.run(retry_async()) if is_async else retry()
    assert stalls == ["search", "search"]
    types = story(watchdog)
    assert [types.count(each) for each in ("deadlock_detected", "step_recovered")] == [3, 2]
    assert types[-1] == "session_aborted"


def test_the_reason_is_that_of_the_limit_that_a_real_hang_would_meet(watchdog):
    watchdog.abort_at("*", times=math.inf)
    blocks = {
        "no_progress": lambda s: s.step("call", idle=30, timeout=60),
        "step_timeout": lambda s: s.step("call", timeout=60),
        "wait_timeout": lambda s: s.waiting("reply"),
    }
    for reason, block in blocks.items():
        with pytest.raises(SessionAborted, match=reason), watchdog.session() as s, block(s):
            pytest.fail("The block ran.")


def test_skip_times_and_session_choose_the_entries(watchdog):
    watchdog.abort_at("page [1]", skip=2, times=2, session="crawl-*")
    aborted = []
    for id in ("crawl-0", "other", "crawl-1", "crawl-2", "other", "crawl-3", "crawl-4"):
        try:
            with watchdog.session(id) as s, s.step("page [1]"):
                pass
        except SessionAborted as error:
            aborted.append(error.session_id)
    assert aborted == ["crawl-2", "crawl-3"]


def test_clean_up_runs_and_what_the_session_owns_is_ended(watchdog):
    watchdog.abort_at("build", times=math.inf)
    cleaned = []
    with pytest.raises(SessionAborted), watchdog.session() as s:
        child = s.own(subprocess.Popen(["sleep", "60"]))
        try:
            with s.step("build"):
                pass
        finally:
            with s.step("build"):
                cleaned.append(True)
    assert cleaned and child.wait(30) < 0


def test_a_shielded_step_finishes_first(watchdog):
    watchdog.abort_at("commit")
    done = []
    with pytest.raises(SessionAborted), watchdog.session() as s:
        with s.shield(), s.step("commit"):
            done.append("commit")
        done.append("next")
    assert done == ["commit"]


def test_an_observed_session_is_reported_and_goes_on(watchdog):
    watchdog.abort_at("charge")
    order(watchdog, done := [], observe=True)
    assert len(done) == 3
    assert story(watchdog)[0] == "deadlock_detected"
    assert story(watchdog)[1:] in (["session_recovered"], ["session_ended"])


@pytest.mark.parametrize("run", range(2))
def test_stages_resume_within_a_test_and_start_afresh_in_the_next(watchdog, run):
    watchdog.abort_at("ship")
    done = []

    def fulfil():
        with watchdog.session("order-1") as s:
            for name in ("charge", "ship"):
                s.once(name, lambda name=name: done.append(name))

    with pytest.raises(SessionAborted):
        fulfil()
    fulfil()
    assert done == ["charge", "ship"]


def test_real_limits_budgets_and_warnings_hold_too(watchdog):
    assert watchdog.health().watched
    with pytest.raises(SessionAborted, match="no_progress"), watchdog.session(idle=0.05):
        time.sleep(25)
    with pytest.raises(SessionAborted), watchdog.session(budget=Budget(tokens=100)) as s:
        s.spend(tokens=95)
        s.spend(tokens=95)
    assert [each.reason for each in watchdog.events("session_aborted")] == [
        "no_progress",
        "budget_exhausted",
    ]
    assert [each.reason for each in watchdog.events("stall_warning")] == ["budget_low"]


async def test_sessions_that_wait_for_each_other_are_a_deadlock(watchdog):
    over = asyncio.Event()

    async def wait(id, other):
        try:
            async with watchdog.session(id) as s, s.waiting("reply", on=other, timeout=25):
                await over.wait()
        finally:
            over.set()

    results = await asyncio.gather(wait("a", "b"), wait("b", "a"), return_exceptions=True)
    assert [each.reason for each in results if each] == ["wait_cycle"]
    assert sorted(watchdog.events("deadlock_detected")[0].cycle) == ["a", "b"]


def test_a_watchdog_that_the_code_makes_reaches_no_server(watchdog):
    watchdog.abort_at("charge")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"redis://127.0.0.1:{server.getsockname()[1]}"
        with Watchdog(url, service="shop") as wd, pytest.raises(SessionAborted):
            order(wd, [])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [(each.type, each.service) for each in watchdog.events()] == [
        (type, "shop") for type in ABORTED
    ]


async def test_a_request_that_is_aborted_gets_its_504(watchdog):
    async def app(scope, receive, send):
        async with current_session().step("search"):
            await send({"type": "http.response.start", "status": 200, "headers": []})

    watchdog.abort_at("search")
    transport = httpx.ASGITransport(WatchdogMiddleware(app, watchdog=watchdog))
    async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
        response = await client.get("/chat")
    assert response.status_code == 504
    assert response.json()["incident"] == watchdog.events("session_aborted")[0].incident_id


@pytest.mark.parametrize(
    ("step", "options"),
    [(1, {}), ("a", {"skip": -1}), ("a", {"skip": math.inf}), ("a", {"times": 0})],
)
def test_bad_arguments_are_refused(watchdog, step, options):
    with pytest.raises((TypeError, ValueError), match=r"Give|Pass"):
        watchdog.abort_at(step, **options)


def test_a_snapshot_that_is_put_off_as_in_a_flood_is_waited_for(watchdog, monkeypatch):
    write, turns = Obeyer.write_snapshots, iter(range(10))

    def write_late(obeyer):
        has_outcome = len(watchdog._log.events) >= len(ABORTED)
        return has_outcome and next(turns, None) is None and write(obeyer)

    monkeypatch.setattr(Obeyer, "write_snapshots", write_late)
    with Watchdog() as wd:
        with pytest.raises(SessionAborted) as caught, wd.session(idle=0.05):
            time.sleep(600)
        assert watchdog.snapshot(caught.value.incident_id)["threads"]
