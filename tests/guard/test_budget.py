import asyncio
import decimal
import math
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from decimal import Decimal

import pytest

from agents_sdk import Budget, Price, SessionAborted, Tally, Watchdog, current_session
from agents_sdk.guard import Breaker, Guard, Retry, TransientError
from support.waiting import PATIENCE, until, wait_for

DOLLAR = Budget(usd=1)


def test_dollars_are_exact_whatever_the_hosts_decimal_context_and_each_run_starts_afresh(wd):
    budget = Budget(usd=0.3)
    for _ in range(2):
        with decimal.localcontext(prec=1) as context, wd.session(budget=budget) as s:
            context.traps[decimal.FloatOperation] = context.traps[decimal.Inexact] = True
            for amount in 0.1, "0.125", Decimal("0.075"):
                s.spend(usd=amount)
        assert (s.budget.usd, s.budget.usd_left) == (Decimal("0.3"), 0)


def test_prices_apply_to_prompt_and_completion_tokens(wd):
    with wd.session(budget=Budget(10_000, 1)) as s:
        s.spend(prompt_tokens=1_001, completion_tokens=200, price=Price(0.15, 0.6))
        s.spend(tokens=9, steps=2, prompt_tokens=None)
    usd = Decimal("0.00027015")
    assert s.budget == Tally(1_210, 1_001, 200, usd, 2, 8_790, 1 - usd, None, False)


@pytest.mark.parametrize("measure", ["tokens", "usd", "steps"])
def test_spending_past_it_aborts_in_the_call_with_no_redis(measure):
    reached = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with Watchdog(f"redis://127.0.0.1:{deaf.getsockname()[1]}") as wd:
            session = wd.session(budget=Budget(**{measure: 3}))
            with pytest.raises(SessionAborted) as raised, session as s, s.step("loop"):
                for turn in range(9):
                    s.spend(**{measure: 1})
                    reached.append(turn)
    error = raised.value
    assert (reached, error.reason, error.step) == ([0, 1, 2], "budget_exhausted", "loop")
    assert error.stuck_at.startswith("test_budget.py:")


def test_a_session_that_overspends_before_the_keeper_meets_it_still_has_its_incident(wd, wire):
    released, incidents = [], set()
    for _ in range(10):
        with pytest.raises(SessionAborted) as raised, wd.session(budget=DOLLAR) as s:
            s.spend(usd=2)
        incidents.add(raised.value.incident_id)
    wait_for(lambda: {each["incident"] for each in wire.reports("aborted")} == incidents)
    with pytest.raises(SessionAborted), wd.session(budget=DOLLAR) as s:
        s.on_abort(lambda: released.append(True))
        s.spend(usd=2)
    assert released


def test_children_spend_from_their_parent_and_fall_with_it(wd, wire):
    with pytest.raises(SessionAborted) as raised, wd.session("parent", budget=DOLLAR) as parent:
        with wd.session("first", budget=Budget(usd=5)) as first:
            first.spend(usd=0.9)
            assert (first.budget.usd_left, first.budget.low) == (Decimal("0.1"), True)
        with wd.session("second"), wd.session("third") as third:
            third.spend(usd=0.2)
    assert (raised.value.session_id, raised.value.reason) == ("parent", "budget_exhausted")
    assert parent.budget.usd == Decimal("1.1")
    wait_for(lambda: len(wire.reports("aborted")) == 3)
    assert [(r["session"]["id"], r["cause"]["reason"]) for r in wire.reports("aborted")] == [
        ("third", "parent_aborted"),
        ("second", "parent_aborted"),
        ("parent", "budget_exhausted"),
    ]


def test_a_childs_own_budget_spares_its_parent(wd):
    with wd.session(budget=Budget(usd=9)) as parent:
        with pytest.raises(SessionAborted), wd.session(budget=DOLLAR) as child:
            child.spend(usd=2)
        parent.spend(usd=1)
    assert parent.budget.usd == 3


def test_threads_lose_no_spending_and_none_gets_past_the_limit(wd):
    paid, start = [], threading.Barrier(4)

    def spender():
        start.wait(PATIENCE)
        with s.step("spending"):
            for _ in range(2_000):
                s.spend(tokens=1)
                paid.append(1)

    session = wd.session(budget=Budget(tokens=2_000))
    with ThreadPoolExecutor(4) as pool, pytest.raises(SessionAborted), session as s:
        futures = [pool.submit(spender) for _ in range(4)]
        wait_for(lambda: all(each.done() for each in futures))
    assert 1_996 <= len(paid) <= 2_000 < s.budget.tokens <= 2_004


async def test_a_spender_in_a_worker_thread_is_stopped_in_its_call(wd):
    reached = []

    def tool():
        current_session().spend(usd=2)
        reached.append(True)

    with pytest.raises(SessionAborted) as raised:
        async with wd.session(budget=DOLLAR):
            await asyncio.to_thread(tool)
    assert not reached and raised.value.stuck_at.endswith(" in tool")


async def test_gathered_loops_all_stop_though_gather_leaves_them_running(wd):
    calls = []

    @Guard("model")
    async def model(delay):
        calls.append(delay)
        await asyncio.sleep(delay)

    async def loop(delay):
        while True:
            await model(delay)

    with pytest.raises(SessionAborted):
        async with wd.session(budget=Budget(steps=10)):
            tasks = [asyncio.create_task(loop(delay)) for delay in (0, 0, 0.1)]
            await asyncio.gather(*tasks)
    await until(lambda: all(each.done() for each in tasks))
    await asyncio.gather(*tasks, return_exceptions=True)
    assert len(calls) == 10 and not asyncio.current_task().cancelling()


def test_a_shield_holds_the_abort_and_clean_up_may_still_spend(wd):
    reached = []
    with pytest.raises(SessionAborted), wd.session(budget=DOLLAR) as s:
        try:
            with s.shield():
                s.spend(usd=2)
                reached.append("shielded")
            reached.append("after")
        finally:
            Guard("save", cost={"usd": 1}).call(reached.append, "clean-up")
    assert reached == ["shielded", "clean-up"] and s.budget.usd == 3


@pytest.mark.parametrize("observe", [False, True])
def test_each_warning_comes_once_and_an_observed_session_is_only_warned(wd, wire, observe):
    warnings, lows = [], []
    with wd.session(budget=Budget(tokens=10), observe=observe) as s:
        s.on_warning(warnings.append)
        for _ in range(13 if observe else 10):
            s.spend(tokens=1)
            lows.append(s.budget.low)
    expected = ["budget_exhausted", "budget_low"] if observe else ["budget_low"]
    wait_for(lambda: len(warnings) >= len(expected) <= len(wire.reports("warning")))
    assert lows.index(True) == 7 and sorted(each.reason for each in warnings) == expected
    assert wire.reports("warning")[0]["cause"]["summary"].endswith("spent 8 of 10 tokens.")
    assert not wire.reports("opened")


def test_every_attempt_is_charged_and_the_one_that_cannot_be_paid_is_not_made(wd, script):
    function = script(TransientError())
    guard = Guard("search", retry=Retry(9, base=0), cost={"usd": 0.25})
    with wd.session() as parent:
        with pytest.raises(SessionAborted) as raised, wd.session(budget=DOLLAR) as s:
            guard.outcome(function)
        assert len(function.calls) == 4 and raised.value.step == "search"
        assert (s.budget.usd, s.budget.steps) == (parent.budget.usd, parent.budget.steps) == (1, 4)
        with pytest.raises(SessionAborted), wd.session(budget=Budget(usd=0.1)):
            guard.outcome(function)
    assert (len(function.calls), parent.budget.usd) == (4, 1)


def test_a_shielded_call_past_the_budget_pays_for_its_attempts_alone(wd, script):
    guard = Guard("g", breaker=Breaker(1), cost={"usd": 2})
    with pytest.raises(SessionAborted), wd.session(budget=DOLLAR) as s, s.shield():
        attempts = [guard.outcome(script(TransientError())).attempts for _ in range(3)]
    assert (attempts, s.budget.usd) == ([1, 0, 0], 2)


def test_the_budget_is_checked_before_the_breaker_whose_refusals_cost_nothing(wd, script):
    guard = Guard("g", breaker=Breaker(1))
    with pytest.raises(SessionAborted), wd.session(budget=Budget(steps=2)) as s:
        for _ in range(5):
            guard.outcome(script(TransientError()))
        assert s.budget.steps == 1
        s.spend(steps=1)
        guard.outcome(int)


def test_spending_outside_a_session_does_nothing():
    current_session().spend(usd=1)
    assert current_session().budget == Tally(0, 0, 0, 0, 0, None, None, None, False)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Budget(tokens=-1), "from 0"),
        (lambda: Budget(steps=1.5), "whole number"),
        (lambda: Budget(usd="$5"), "Give a number"),
        (lambda: Budget(usd="1e-99999"), "decimal places"),
        (lambda: Budget(usd=True), "not an amount"),
        (lambda: Budget(usd=1, low_at=80), "up to 1"),
        (lambda: Price(math.nan, 1), "from 0"),
        (lambda: current_session().spend(usd=math.inf), "from 0"),
        (lambda: current_session().spend(tokens=1, prompt_tokens=2), "leave it out"),
        (lambda: current_session().spend(tokens=5, price=Price(1, 2)), "prompt_tokens"),
        (lambda: current_session().spend(price=(1, 2)), "Price(3, 15)"),
    ],
)
def test_a_bad_amount_is_refused_with_its_mend(make, words):
    with pytest.raises((TypeError, ValueError)) as raised:
        make()
    assert words in str(raised.value)


def test_a_budget_is_a_value(wd):
    assert Budget(math.inf, 0.5, 1e3) == Budget(usd="0.5", steps=1000)
    with pytest.raises(AttributeError):
        DOLLAR.usd = 2
    with pytest.raises(TypeError, match="not a Budget"):
        wd.session(budget=5)


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_pools_later_jobs_do_not_pass_for_the_clean_up_of_the_aborted_one(wd, is_guarded):
    made, saved = [], []

    def job():
        try:
            if is_guarded:
                Guard("g").call(int)
            else:
                s.spend(steps=1)
            made.append(1)
        finally:
            if sys.exception() and not saved:
                Guard("save").call(saved.append, True)

    go_on, session = threading.Event(), wd.session(budget=Budget(steps=5))
    with pytest.raises(SessionAborted), session as s, ThreadPoolExecutor(1) as pool:
        pool.submit(go_on.wait, PATIENCE)
        jobs = [pool.submit(copy_context().run, job) for _ in range(50)]
        go_on.set()
        jobs[-1].exception(PATIENCE)
    assert (len(made), saved) == (5, [True])
