"""The state machine, and the pre-flight checks and verification that drive it."""

import asyncio
import itertools
import json
import math
import pickle

import pytest

from agents_sdk import SessionAborted
from agents_sdk.workflow import IllegalMove, Phase, Phases, PreflightFailed, VerificationFailed
from support.waiting import PATIENCE, until
from workflow.stages import fail, interrupt, never, states

WAYS_TO = {
    "INIT": [],
    "INSPECTING": ["INSPECTING"],
    "BLOCKED_WAITING": ["INSPECTING", "BLOCKED_WAITING"],
    "DISPATCHING": ["INSPECTING", "DISPATCHING"],
    "VERIFYING": ["INSPECTING", "DISPATCHING", "VERIFYING"],
    "COMPLETED": ["INSPECTING", "DISPATCHING", "VERIFYING", "COMPLETED"],
}
LEGAL = {
    "INIT": {"INSPECTING"},
    "INSPECTING": {"BLOCKED_WAITING", "DISPATCHING", "VERIFYING"},
    "BLOCKED_WAITING": {"BLOCKED_WAITING", "INSPECTING"},
    "DISPATCHING": {"VERIFYING"},
    "VERIFYING": {"COMPLETED", "INSPECTING"},
    "COMPLETED": set(),
}


def test_every_illegal_move_raises_and_changes_nothing():
    assert set(Phase) == set(LEGAL)
    for start, end in itertools.product(Phase, [*Phase, "DONE"]):
        phases = Phases()
        for each in WAYS_TO[start]:
            phases.move(each)
        if end in LEGAL[start]:
            phases.move(end)
            assert phases.phase is end
        else:
            with pytest.raises(IllegalMove, match=f"no move from {start} to {end}"):
                phases.move(end)
            assert phases.phase is start
    with pytest.raises(IllegalMove, match="has no unmet checks"):
        Phases().move(Phase.INSPECTING, unmet=["in stock"])


def test_a_stage_goes_through_the_phases_and_gives_back_the_one_around_it(wd):
    seen = []

    def look(*_):
        seen.append(s._run.diagnostics.phase)
        return True

    with wd.session("order") as s:
        with Phases() as mine:
            look()
            s.once("charge", look, preflight={"ready": look}, verify=look)
            mine.move(Phase.INSPECTING)
            look()
        look()
    assert seen == ["INIT", "INSPECTING", "DISPATCHING", "VERIFYING", "INSPECTING", None]


async def test_a_stage_is_blocked_with_exactly_the_unmet_checks_until_all_pass_together(wd):
    world = {"in stock": False, "signed in": True, "no conflict": False}
    checks = {name: lambda name=name: asyncio.sleep(0, world[name]) for name in world}
    async with wd.session("order") as s:
        stage = asyncio.create_task(s.aonce("ship", world.copy, preflight=checks))
        await until(lambda: s._run.diagnostics.unmet == ("in stock", "no conflict"))
        assert await s.aonce("beside it", lambda: s._run.diagnostics.phase) == "BLOCKED_WAITING"
        world |= {"in stock": True, "no conflict": True, "signed in": False}
        await until(lambda: s._run.diagnostics.unmet == ("signed in",))
        assert states(wd) == {"beside it": True}
        world["signed in"] = True
        assert all((await stage).values())
        assert (s._run.diagnostics.phase, s._run.diagnostics.unmet) == (None, ())


@pytest.mark.parametrize("timeout", [0, 0.1])
def test_checks_that_stay_unmet_time_out_with_nothing_dispatched(wd, timeout):
    def signed_in():
        raise PermissionError("password=hunter2 has expired")

    checks = {"in stock": bool, "ready": lambda: True, "signed in": signed_in}
    with wd.session("order") as s, pytest.raises(PreflightFailed) as raised:
        s.once("ship", never, preflight=checks, preflight_timeout=timeout)
    assert pickle.loads(pickle.dumps(raised.value)).unmet == {
        "in stock": "returned False",
        "signed in": "raised PermissionError: password=[masked] has expired",
    }
    assert states(wd) == {}


@pytest.mark.parametrize("verify", [lambda _: False, lambda _: None, lambda _: fail()])
def test_a_failed_verification_is_never_stored(on_each, verify):
    with on_each.session("order") as s, pytest.raises(VerificationFailed, match="'ship'"):
        s.once("ship", lambda: "done!", verify=verify)
    assert states(on_each) == {"ship": False}
    with on_each.session("order") as s:
        assert s.once("ship", lambda: ("parcel",), verify=lambda seen: seen.pop()) == ["parcel"]
        assert s.once("ship", never, verify=never, preflight={"ready": never}) == ["parcel"]


def test_what_a_check_finds_is_verified_too(wd):
    undone, how = [], {"check": lambda: "broken", "verify": lambda found: found == "whole"}
    with wd.session("order") as s:
        interrupt(s, "ship")
        with pytest.raises(VerificationFailed):
            s.once("ship", never, **how)
        assert (
            s.once("ship", lambda: "whole", compensate=lambda: undone.append(1), **how) == "whole"
        )
    assert undone == [1]


def test_a_blocking_call_does_not_take_an_async_answer_for_a_yes(wd):
    with wd.session("order") as s:
        with pytest.raises(TypeError, match="is async"):
            s.once("a", never, preflight={"ready": lambda: asyncio.sleep(0)})
        with pytest.raises(TypeError, match="is async"):
            s.once("b", lambda: 1, verify=lambda _: asyncio.sleep(0))
    assert states(wd) == {"b": False}


async def test_an_answer_that_a_verifier_forgot_to_await_is_not_a_yes(wd):
    async def verify(_):
        return asyncio.sleep(0, False)

    async with wd.session("order") as s:
        with pytest.raises(VerificationFailed):
            await s.aonce("ship", lambda: 1, verify=verify)


async def test_a_check_that_hangs_in_a_later_round_is_aborted(stack, sqlite_url, monkeypatch):
    monkeypatch.setattr("agents_sdk.workflow._checkpoints.preflight._PAUSE_SECONDS_MAX", 0.05)
    rounds = itertools.count()
    checks = {"ready": lambda: next(rounds) > 0 and asyncio.Event().wait()}
    with pytest.raises(SessionAborted, match="no_progress in step 'ship: pre-flight'"):
        async with (
            asyncio.timeout(PATIENCE),
            stack.watchdog(checkpoints=sqlite_url).session("order", idle=1) as s,
        ):
            await s.aonce("ship", never, preflight=checks, preflight_timeout=math.inf)


async def test_the_phase_shows_in_ps_events_and_snapshots(stack, sqlite_url):
    ready = asyncio.Event()

    async def work():
        async with stack.watchdog(checkpoints=sqlite_url).session("order", idle=1) as s:
            checks = {"in stock": ready.is_set, "signed in": lambda: True}
            await s.aonce("ship", asyncio.Event().wait, preflight=checks)

    task = asyncio.create_task(work())
    await until(lambda: any(each.get("unmet") for each in stack.records()))
    # Blocked for longer than the idle limit, which does not apply to it.
    await asyncio.to_thread(stack.watched_for, 1.1)
    (row,) = json.loads((await asyncio.to_thread(stack.cli, "ps", "--json")).stdout)
    assert (row["status"], row["phase"], row["unmet"]) == (
        "WAITING",
        "BLOCKED_WAITING",
        ["in stock"],
    )
    assert stack.alerts.types() == []

    ready.set()
    with pytest.raises(SessionAborted, match="no_progress in step 'ship'"):
        await task
    assert stack.alerts.wait("deadlock_detected")["phase"] == "DISPATCHING"
    assert stack.alerts.wait("session_aborted")["phase"] == "DISPATCHING"
    assert stack.snapshot()["phase"] == "DISPATCHING"
