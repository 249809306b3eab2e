"""A budget covers all the runs of a session id."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest

from agents_sdk import Budget, SessionAborted, current_session
from agents_sdk.workflow import Plan, Superseded, ask
from support.waiting import wait_for
from workflow.stages import fail, never, states

HALF = Budget(usd=0.5)


def costing(usd, then=lambda: None):
    return lambda: current_session().spend(usd=usd) or then()


def spent_by(wd, id):
    with wd.session(id, budget=Budget(usd=1000)) as s:
        s.once("look", lambda: None)
        return float(s.budget.usd)


def test_a_resumed_run_goes_on_from_what_was_spent(on_each, make_watchdog, url):
    with on_each.session("order", budget=HALF) as s:
        s.once("draft", costing(0.4))
    later = make_watchdog(service="shop", checkpoints=url)
    with pytest.raises(SessionAborted) as aborted, later.session("order", budget=HALF) as s:
        s.once("draft", never)
        s.once("draft", never)
        assert (s.budget.usd_left, s.budget.low) == (Decimal("0.1"), True)
        s.spend(usd=0.4)
        never()
    assert aborted.value.reason == "budget_exhausted"

    with pytest.raises(SessionAborted, match="budget"), later.session("order", budget=HALF) as s:
        s.once("review", never)
    assert states(later) == {"draft": True}
    assert spent_by(later, "order") == 0.8
    wait_for(lambda: spent_by(on_each, "order") == 0.8)


def test_every_measure_counts_from_unfinished_stages_and_from_outside_any(on_each):
    for _ in range(3):
        with on_each.session("order", budget=Budget(steps=100)) as s:
            s.spend(prompt_tokens=5, completion_tokens=2)
            with pytest.raises(ConnectionError):
                s.once("draft", costing(0.1, fail))
            s.spend(steps=1)
    tally = s.budget
    assert (tally.tokens, tally.prompt_tokens, tally.completion_tokens) == (21, 15, 6)
    assert (tally.usd, tally.steps_left) == (Decimal("0.3"), 97)


async def test_spending_before_the_first_stage_meets_the_earlier_runs_there(wd):
    async with wd.session("order", budget=HALF) as s:
        await s.aonce("draft", costing(0.4))
    with pytest.raises(SessionAborted, match="budget"):
        async with wd.session("order", budget=HALF) as s:
            s.spend(usd=0.4)
            await s.aonce("review", never)


def test_nobody_is_asked_once_the_budget_is_gone(wd):
    with wd.session("order", budget=Budget(usd=1)) as s:
        s.once("draft", costing(0.6))
    with pytest.raises(SessionAborted, match="budget"), wd.session("order", budget=HALF) as s:
        ask(s, "send", "Send it?", timeout=1)
        never()


@pytest.mark.parametrize("parent_has_stages", [False, True])
def test_what_a_child_spent_counts_once_for_it_and_once_for_its_parent(on_each, parent_has_stages):
    for runs in 1, 2, 3:
        with on_each.session("order", budget=Budget(usd=100)) as parent:
            with on_each.session("order/pay", budget=Budget(usd=100)) as child:
                child.once("charge", costing(10))
                child.spend(usd=1)
            if parent_has_stages:
                parent.once("ship", lambda: None)
        assert parent.budget.usd == child.budget.usd == 10 + runs
    assert on_each.checkpoints.forget("order") == 1
    assert (spent_by(on_each, "order"), spent_by(on_each, "order/pay")) == (0, 13)


async def test_a_plan_is_charged_once_for_each_stage(on_each):
    plan = Plan(limit=8)
    for number in range(8):
        plan.add(str(number), costing(1))
    for way in plan.arun, lambda: asyncio.to_thread(plan.run):
        async with on_each.session("order", budget=Budget(usd=8)) as s:
            await way()
        assert s.budget.usd == 8


def test_processes_that_share_a_parents_id_lose_nothing(make_watchdog, url):
    def work(number):
        wd = make_watchdog(service="shop", checkpoints=url)
        with wd, wd.session("batch", budget=Budget(usd=100)):
            for item in range(3):
                with wd.session(f"{number}-{item}", budget=HALF) as s:
                    s.once("work", costing(0.25))
                    s.spend(usd=0.25)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert spent_by(make_watchdog(service="shop", checkpoints=url), "batch") == 6


def test_what_a_superseded_run_spends_counts_too(wd, make_watchdog, sqlite_url):
    other = make_watchdog(service="shop", checkpoints=sqlite_url)
    with wd.session("order", budget=HALF) as old:
        with pytest.raises(Superseded):
            old.once("draft", costing(0.1, lambda: spent_by(other, "order")))
        old.spend(usd=0.2)
        wait_for(lambda: spent_by(other, "order") == 0.3)


def test_forgetting_the_session_starts_over_and_forgetting_a_stage_does_not(wd):
    with wd.session("order", budget=HALF) as s:
        s.once("draft", costing(0.4))
    assert (wd.checkpoints.forget("order", "draft"), spent_by(wd, "order")) == (1, 0.4)
    with wd.session("order", budget=HALF) as s:
        s.once("look", never)
        s.spend(usd=0.1)
    assert (wd.checkpoints.forget("order"), spent_by(wd, "order")) == (1, 0)
    wd.checkpoints.close()
    assert spent_by(wd, "order") == 0


def test_old_runs_are_summed_up_and_let_go(wd, monkeypatch):
    monkeypatch.setattr("agents_sdk.workflow._checkpoints.account.RUNS_MAX", 2)
    for _ in range(5):
        with wd.session("order", budget=Budget(usd=100)) as s:
            s.spend(usd=1)
            s.once("draft", lambda: None)
    assert spent_by(wd, "order") == 5
    run = weakref.ref(s._run)
    del s
    wait_for(lambda: gc.collect() >= 0 and run() is None)


def test_spending_after_the_last_stage_is_stored_at_exit(idle_stack):
    for expected in "0.2", "0.4":
        agent = idle_stack.agent("""
            from agents_sdk import Budget
            from agents_sdk.workflow._checkpoints import accounts

            accounts.SAVE_SECONDS = 600
            with Watchdog().session("order", budget=Budget(usd=1)) as s:
                s.once("draft", lambda: None)
                s.spend(usd=0.2)
            say("spent", usd=str(s.budget.usd))
        """)
        agent.finish()
        assert agent.said("spent", usd=expected)


def test_a_save_locks_rows_in_the_order_that_a_stage_does(make_watchdog, postgres, postgres_url):
    """Or PostgreSQL would find the two deadlocked, and fail one."""
    wd = make_watchdog(service="shop", checkpoints=postgres_url)
    with wd.session("order", budget=HALF) as s, psycopg.connect(postgres_url) as stage:
        s.once("draft", costing(0.1))
        stage.execute("SELECT 1 FROM session_watchdog_sessions FOR UPDATE")
        s.spend(usd=0.1)
        with postgres.connect() as observer:
            waiting = "SELECT 1 FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
            wait_for(lambda: observer.execute(waiting, [stage.info.backend_pid]).fetchall())
        assert stage.execute("SELECT 1 FROM session_watchdog_stages FOR UPDATE NOWAIT").fetchall()
