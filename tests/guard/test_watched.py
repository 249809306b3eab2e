"""What the watchdog sees of guarded calls and budgets."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from agents_sdk import SessionAborted
from agents_sdk.guard import Breaker, Guard, Retry, TransientError
from session_watchdog.cli.views.snapshot import render_snapshot
from support.schemas import strict
from support.waiting import PATIENCE, wait_for


def rendered(snapshot):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(render_snapshot(snapshot))
    return capture.get()


def test_a_snapshot_in_a_backoff_shows_attempts_masked_errors_and_the_breaker(wd, wire, script):
    snapshots = []

    def sleep(seconds):
        if seconds == 2:
            snapshots.append(wire.snapshot(wire.ask(s, "snapshot")))

    function = script(ConnectionError("key sk-abcdefghijklmnopqrstuvwx"), TransientError("[b]"), 1)
    guard = Guard("model", retry=Retry(4, 1, jitter="none"), breaker=Breaker(), sleep=sleep)
    with wd.session() as s:
        for _ in range(3):
            Guard("search", breaker=Breaker(1)).outcome(script(TimeoutError()))
        guard.call(function)
    (snapshot,) = snapshots
    strict("snapshot").validate(snapshot)
    assert [(each["name"], each["kind"]) for each in snapshot["openSteps"]] == [
        ("model (backoff)", "wait")
    ]
    attempts = [each["failed"] for each in snapshot["recentSteps"] if each["name"] == "model"]
    assert attempts == [True, True] and "abcdefgh" not in json.dumps(snapshot["guards"])
    assert (
        "Spent 0 tokens, $0, 5 steps\n\n"
        "Guarded calls\n"
        "  model  backoff, attempt 2 of 4, breaker closed\n"
        "    1. ConnectionError: key [masked]  transient\n"
        "    2. TransientError: [b]  transient\n"
        "  search  failed, attempt 1 of 1, breaker open\n"
        "    1. TimeoutError  transient\n\n"
    ) in rendered(snapshot)


async def test_a_snapshot_is_bounded_and_never_calls_the_users_clock(wd, wire):
    callers, go_on = set(), asyncio.Event()

    def clock():
        callers.add(threading.get_ident())
        return 0

    guard = Guard("g", breaker=Breaker(clock=clock), clock=clock)
    async with wd.session() as s:
        for number in range(50):
            Guard(f"done {number}").call(int)
        tasks = [asyncio.create_task(guard.acall(go_on.wait)) for _ in range(40)]
        await asyncio.sleep(0)
        snapshot = wire.snapshot(wire.ask(s, "snapshot"))
        go_on.set()
        await asyncio.gather(*tasks)
    assert [each["state"] for each in snapshot["guards"]] == ["calling"] * 32
    assert snapshot["cuts"]["guards"] == 8 + 16 and callers == {threading.get_ident()}


@pytest.mark.parametrize("junk", [7, "x", [7], {"limits": 7}, [{"errors": [{}], "breaker": 7}]])
def test_the_view_copes_with_junk_in_the_new_fields(junk):
    assert rendered({"schemaVersion": 1, "budget": junk, "guards": junk})


def test_an_abort_frees_a_worker_from_a_long_backoff(wd, wire, script):
    function, session = script(TransientError(retry_after=600)), wd.session()

    def work():
        with session:
            Guard("g", retry=Retry()).outcome(function)

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        wait_for(lambda: function.calls)
        wire.ask(session, "abort")
        assert isinstance(done.exception(PATIENCE), SessionAborted)
    assert len(function.calls) == 1


async def test_an_abort_in_a_probes_backoff_ends_the_call_and_frees_its_place(
    wd, wire, clock, script
):
    breaker, function = Breaker(1, 30, 1, clock=clock), script(TransientError(retry_after=600))
    Guard("g", breaker=breaker).outcome(script(TransientError()))
    clock.now += 30
    guard = Guard("g", retry=Retry(before=lambda *_: wire.ask(s, "abort")), breaker=breaker)
    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            await guard.aoutcome(function)
    assert len(function.calls) == 1 and guard.outcome(int) and breaker.state == "closed"


def test_with_a_daemon_waits_are_spared_and_hangs_and_overspending_are_told_of(stack):
    agent = stack.agent("""
        from agents_sdk import Budget, Price
        from agents_sdk.guard import Guard, Retry, TransientError
        wd = Watchdog(abort_grace=0.5)

        async def patient():
            errors = [TransientError(retry_after=1)]
            async def flaky():
                if errors:
                    raise errors.pop()
                await asyncio.sleep(1)
            async with wd.session("patient", idle=0.7):
                await Guard("g", timeout=30, retry=Retry(base=0), rate=0.5).acall(flaky)
            say("patient")

        def stuck():
            with wd.session("stuck"):
                import queue
                Guard("nap", timeout=0.05).call(queue.SimpleQueue().get)

        threading.Thread(target=stuck, daemon=True).start()
        try:
            with wd.session("spender", budget=Budget(usd=1)) as s:
                while True:
                    s.spend(prompt_tokens=100_000, price=Price(3, 15))  # the spending line
        except SessionAborted as error:
            say("aborted", incident=error.incident_id)
        asyncio.run(patient())
        input()
    """)
    alerts, place = stack.alerts, agent.place("the spending line", "<module>")
    event, snapshot = alerts.wait("session_aborted"), stack.snapshot(sessionId="spender")
    assert (event["reason"], event["stuckAt"]) == ("budget_exhausted", place)
    assert event["incidentId"] == agent.wait("aborted")["incident"]
    assert alerts.wait("stall_warning", sessionId="spender")["reason"] == "budget_low"
    strict("snapshot").validate(snapshot)
    assert rendered(snapshot).startswith(
        f"At {place}\n"
        "    s.spend(prompt_tokens=100_000, price=Price(3, 15))  # the spending line\n\n"
        "Spent 400000 tokens (400000 prompt, 0 completion), $1.2, 0 steps\n"
        "  usd: 1.2 of 1  exhausted\n"
    )

    agent.wait("patient")
    verdict = alerts.wait("deadlock_detected")
    assert (verdict["reason"], verdict["stagnantStep"]) == ("step_timeout", "nap")
    assert alerts.of("deadlock_detected") == [verdict]
    for each in list(alerts.events):
        strict("event").validate(each)
