"""Replay, fencing, and what is done about a stage that never finished."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import Watchdog, current_session
from agents_sdk.workflow import CheckpointError, Superseded, current_stage
from agents_sdk.workflow._checkpoints.stage_rows import RESULT_BYTES_MAX
from workflow.stages import interrupt, never, states


@pytest.mark.parametrize(
    ("returned", "seen"),
    [
        (None, None),
        (False, False),
        ({1: (2, 3.0), "big": 10**30}, {"1": [2, 3.0], "big": 10**30}),
        ("\0 \ud800 é 😀 ' %s ?", "\0 \ud800 é 😀 ' %s ?"),
    ],
    ids=["none", "false", "tuple and int key", "text"],
)
def test_the_first_result_and_the_replayed_one_are_the_same(on_each, returned, seen):
    with on_each.session("order") as s:
        assert repr(s.once("charge", lambda: returned)) == repr(seen)
        assert repr(s.once("charge", never)) == repr(seen)
    with on_each.session("order") as s:
        assert repr(s.once("charge", never)) == repr(seen)


async def test_aonce_and_once_share_their_results(on_each):
    async with on_each.session("order") as s:
        assert await s.aonce("awaited", lambda: asyncio.sleep(0, 1)) == 1
        assert await s.aonce("plain", lambda: 2) == 2
    with on_each.session("order") as s:
        assert (s.once("awaited", never), await s.aonce("plain", never)) == (1, 2)


def test_names_stay_text(on_each):
    names = ["a\0b", "a\tb", "a\\tb", "'; DROP TABLE x; --", "%s ? %", '"', "😀" * 64]
    for is_first in True, False:
        for name in names:
            with on_each.session(name) as s:
                assert s.once(name, (lambda name=name: name) if is_first else never) == name
    listed = on_each.checkpoints.list()
    assert [(each.session_id, each.key) for each in listed] == [(name, name) for name in names]


def test_services_namespaces_and_sessions_share_a_store_but_no_stage(shared_redis, namespace, url):
    for place in namespace, f"{namespace}-2":
        for service in "shop", "mail":
            with Watchdog(
                shared_redis.url, namespace=place, service=service, checkpoints=url
            ) as wd:
                for id in "a", "b":
                    with wd.session(id) as s:
                        mine = [place, service, id]
                        assert s.once("stage", mine.copy) == mine
                assert len(wd.checkpoints.list()) == 2


def circular():
    (loop := []).append(loop)
    return loop


@pytest.mark.parametrize(
    "make",
    [object, set, bytes, circular, lambda: [math.nan], lambda: {1: "a", "1": "b"},
     lambda: "x" * RESULT_BYTES_MAX],
)  # fmt: skip
def test_a_result_that_is_not_json_is_an_error_and_leaves_the_stage_unfinished(wd, make):
    with wd.session("order") as s, pytest.raises(CheckpointError, match="'charge' ran, but its"):
        s.once("charge", make)
    assert states(wd) == {"charge": False}


def test_an_older_run_can_neither_start_a_stage_nor_store_one(on_each, make_watchdog, url):
    elsewhere = make_watchdog(service="shop", checkpoints=url)

    def overtaken():
        with elsewhere.session("order") as newer:
            newer.once("reserve", never)
        return "stale"

    with on_each.session("order") as older:
        older.once("reserve", lambda: 1)
        with pytest.raises(Superseded, match="A newer run of session 'order'"):
            older.once("charge", overtaken)
        with pytest.raises(Superseded):
            older.once("ship", never)
    assert states(on_each) == {"reserve": True, "charge": False}


@pytest.mark.parametrize("is_same_process", [True, False])
def test_the_run_that_opened_first_is_older_though_it_comes_to_the_store_last(
    on_each, make_watchdog, url, is_same_process
):
    with on_each.session("order") as older:
        older._run.root.began -= 0 if is_same_process else 5  # Well past any network delay.
        other = on_each if is_same_process else make_watchdog(service="shop", checkpoints=url)
        with other.session("order", parent=False) as newer:
            newer.once("reserve", lambda: 1)
            with pytest.raises(Superseded):
                older.once("charge", never)
            assert newer.once("charge", lambda: 2) == 2


def test_a_newer_run_that_leaves_the_store_alone_fences_nobody(wd):
    with wd.session("order") as older, wd.session("order", parent=False):
        assert older.once("charge", lambda: 1) == 1


def test_a_clock_that_was_set_back_does_not_lock_new_runs_out(
    wd, make_watchdog, sqlite_url, monkeypatch
):
    with monkeypatch.context() as patch, wd.session("order") as s:
        patch.setattr("agents_sdk.workflow._checkpoints.sqlite._Transaction.now", lambda _: 4e9)
        s.once("charge", lambda: 1)
    with make_watchdog(service="shop", checkpoints=sqlite_url).session("order") as s:
        assert s.once("charge", never) == 1


def test_a_child_that_used_the_store_first_is_superseded_with_its_parent(wd):
    with wd.session("order") as older, wd.session("payment") as child:
        child.once("quote", lambda: 1)
        older.once("reserve", lambda: 1)
        with wd.session("order", parent=False) as newer:
            newer.once("reserve", never)
        with pytest.raises(Superseded):
            child.once("charge", never)


def test_a_superseded_run_cannot_go_on_through_a_child(wd):
    with wd.session("order") as older:
        older.once("reserve", lambda: 1)
        with wd.session("order", parent=False) as newer:
            newer.once("reserve", never)
        with wd.session("payment") as child, pytest.raises(Superseded):
            child.once("charge", never)


def test_a_child_keeps_its_stages_under_its_own_id_and_needs_one(wd):
    with wd.session("order") as parent:
        parent.once("stage", lambda: "parent's")
        with wd.session("payment") as child:
            assert child.once("stage", lambda: "child's") == "child's"
        with wd.session() as nameless, pytest.raises(CheckpointError, match="has a random id"):
            nameless.once("stage", never)


def test_a_generated_id_resumes_when_it_is_given_again(wd):
    with wd.session() as first:
        first.once("charge", lambda: 1)
    with wd.session(first.id) as again:
        assert again.once("charge", never) == 1


async def test_outside_an_open_session_nothing_runs(wd):
    with wd.session("order") as ended:
        pass
    for session in current_session(), wd.session("unopened"), ended:
        with pytest.raises(RuntimeError, match="nothing was run"):
            session.once("charge", never)
        with pytest.raises(RuntimeError, match="nothing was run"):
            await session.aonce("charge", never)


def test_the_idempotency_key_lasts_until_the_stage_is_forgotten(on_each):
    seen = []

    def lost():
        seen.append(current_stage())
        raise TimeoutError

    for id in "order", "order", "other":
        with on_each.session(id) as s, pytest.raises(TimeoutError):
            s.once("charge", lost)
    assert on_each.checkpoints.list("order")[0].idempotency_key == seen[0].idempotency_key
    on_each.checkpoints.forget("order")
    with on_each.session("order") as s, pytest.raises(TimeoutError):
        s.once("charge", lost)
    keys = [each.idempotency_key for each in seen]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]
    assert [each.attempt for each in seen] == [1, 2, 1, 1]
    with pytest.raises(RuntimeError, match="No stage is running"):
        current_stage()


def test_a_check_is_asked_only_about_an_unfinished_stage(wd):
    with wd.session("order") as s:
        assert s.once("fresh", lambda: 1, check=never, compensate=never) == 1
        interrupt(s, "found")
        assert s.once("found", never, check=lambda: "ch_1", compensate=never) == "ch_1"
        for nothing in None, False, []:
            interrupt(s, repr(nothing))
            assert s.once(repr(nothing), lambda: 2, check=lambda found=nothing: found) == 2


def test_a_compensation_has_the_old_key_and_the_next_attempt_a_new_one(wd):
    undone = []
    with wd.session("order") as s:
        interrupt(s, "charge")
        (before,) = wd.checkpoints.list()
        key = s.once(
            "charge",
            lambda: current_stage().idempotency_key,
            compensate=lambda: undone.append(current_stage().idempotency_key),
        )
    assert undone == [before.idempotency_key] != [key]


@pytest.mark.parametrize("option", ["check", "compensate"])
def test_a_recovery_that_fails_dispatches_nothing(wd, option):
    with wd.session("order") as s:
        interrupt(s, "charge")
        with pytest.raises(ZeroDivisionError):
            s.once("charge", never, **{option: lambda: 1 / 0})
    assert states(wd) == {"charge": False}


def test_a_run_superseded_during_its_check_undoes_nothing(wd):
    def slow_check():
        with wd.session("order", parent=False) as newer:
            newer.once("charge", lambda: "the newer run's")

    with wd.session("order") as s:
        interrupt(s, "charge")
        with pytest.raises(Superseded):
            s.once("charge", never, check=slow_check, compensate=never)


async def test_tasks_and_threads_with_one_key_run_it_once(on_each):
    calls = []

    async def charge():
        calls.append(await asyncio.sleep(0.05))
        return len(calls)

    async with on_each.session("order") as s:
        tasks = [s.aonce("charge", charge) for _ in range(10)]
        threads = [asyncio.to_thread(s.once, "charge", lambda: asyncio.run(charge())) for _ in "ab"]
        assert await asyncio.gather(*tasks, *threads) == [1] * 12


async def test_a_call_that_waited_for_a_failed_one_makes_the_next_attempt(wd):
    async def flaky():
        await asyncio.sleep(0)
        return 1 / (current_stage().attempt - 1)

    async with wd.session("order") as s:
        calls = s.aonce("charge", flaky), s.aonce("charge", flaky)
        first, second = await asyncio.gather(*calls, return_exceptions=True)
    assert (type(first), second) == (ZeroDivisionError, 1)


async def test_a_stage_may_hold_others_but_not_itself(wd):
    async with wd.session("order") as s:
        assert s.once("outer", lambda: [s.once("inner", lambda: 1), current_stage().key]) == [
            1,
            "outer",
        ]
        with pytest.raises(RuntimeError, match="wait for itself"):
            s.once("a", lambda: s.once("a", never))
        with pytest.raises(RuntimeError, match="wait for itself"):
            await s.aonce("b", lambda: asyncio.create_task(s.aonce("b", never)))


def test_a_thread_that_outlives_its_block_still_stores_its_result(wd):
    began, may_end = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        with wd.session("order") as s:
            job = pool.submit(s.once, "charge", lambda: began.set() or may_end.wait(30))
            assert began.wait(30)
        may_end.set()
    assert job.result() is True
    assert states(wd) == {"charge": True}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("", never), {}, "0 bytes long"),
        ((7, never), {}, "not text"),
        (("a", "result"), {}, "cannot be called"),
        (("a", never), {"verify": True}, "cannot be called"),
        (("a", never), {"verifier": never}, "no option 'verifier'. It takes preflight"),
        (("a", never), {"timeout": 0}, "cannot be a limit"),
        (("a", never), {"preflight_timeout": math.nan}, "cannot be a limit"),
        (("a", never), {"preflight": [never]}, "has no names"),
        (("a", never), {"preflight": {"ready": True}}, "'ready' got True"),
        (("a", never), {"preflight": dict.fromkeys(map(str, range(33)), never)}, "32 checks"),
        (("a", lambda order: 1), {}, "called with no arguments.*'order'"),
        (("a", never), {"verify": lambda: True}, "verify is called with the result"),
        (("a", never), {"check": lambda key: 1}, "check is called with no arguments"),
        (("a", never), {"compensate": lambda result: 1}, "compensate is called with no"),
        (("a", never), {"preflight": {"ready": lambda s: 1}}, "'ready' is called with no"),
        (("a", asyncio.Event().wait), {}, "is async"),
    ],
)
def test_a_bad_argument_is_refused_before_the_stage_begins(wd, arguments, options, message):
    with wd.session("order") as s, pytest.raises((TypeError, ValueError), match=message):
        s.once(*arguments, **options)
    assert states(wd) == {}
