"""From a verdict to its final event, with the SDK's own keeper at the other end."""

import json
from pathlib import Path

import pytest

from agents_sdk.wire.judging.policy import Policy, Rule
from support.world_agents import connected, cut_off, lose_reply, run

ABORTED = ["deadlock_detected", "session_aborted"]
RECOVERED = ["deadlock_detected", "session_recovered"]


@pytest.fixture
def process(world):
    return world.process(lease=0.5, grace=1)


@pytest.mark.parametrize(
    ("reason", "options", "block"),
    [
        ("no_progress", {"idle": 1}, lambda s: s.step("call")),
        ("session_timeout", {"timeout": 1, "is_busy": True}, lambda s: s.step("call")),
        ("step_timeout", {"is_busy": True}, lambda s: s.step("call", timeout=1)),
        ("wait_timeout", {"idle": 0.2}, lambda s: s.waiting("call", timeout=1)),
    ],
)
def test_each_limit_is_judged_on_time_and_its_session_freed(world, process, reason, options, block):
    work = process.open("job", **options)
    work.enter(block)
    world.watched(0.999)
    assert world.events == []
    world.watched(0.002)
    assert [(e["reason"], e["stagnantStep"]) for e in world.events] == [(reason, "call")]
    world.watched(0.3)
    work.touch()
    world.watched(0.3)
    assert (work.aborted.reason, world.story()) == (reason, ABORTED)
    assert {e["incidentId"] for e in world.events} == {work.aborted.incident_id}
    snapshot = json.loads(Path(world.of("snapshot_exported")[0]["snapshotPath"]).read_text())
    assert snapshot["reason"] == reason
    process.kill()
    world.watched(1)
    assert world.leaked_keys() == []


def test_repetition_warns_and_then_aborts(world, process):
    work = process.open("job", max_repeats=6)
    for _ in range(6):
        work.do(lambda session: session.record("search", "same", "same"))
        world.watched(0.3)
    work.leave()
    world.watched(0.3)
    assert world.story(reason="repetition") == ["stall_warning", *ABORTED]


def test_an_abort_fails_when_its_grace_has_passed_and_may_still_succeed(world, process):
    work = process.open("job", idle=1)
    world.watched(1.95)
    assert world.story() == ["deadlock_detected"]
    world.watched(0.5)
    assert world.story() == ["deadlock_detected", "abort_failed"]
    work.leave()
    world.watched(0.5)
    assert world.story() == ["deadlock_detected", "abort_failed", "session_aborted"]


@pytest.mark.parametrize(("act", "story"), [("touch", RECOVERED), ("leave", None)])
def test_a_session_that_moves_on_before_it_hears_is_not_aborted(world, process, act, story):
    work = process.open("job", idle=1)
    world.unwatched(1.1)
    process.link = cut_off
    world.watched()
    getattr(work, act)()
    process.link = connected
    world.watched(0.5)
    assert world.story() == (story or ["deadlock_detected", "session_ended"])
    assert not work.is_told_to_stop


def test_a_stall_after_a_recovery_is_a_new_incident(world, process):
    work = process.open("job", idle=1, observe=True)
    for _ in range(2):
        world.watched(3)
        work.touch()
    world.watched(0.1)
    assert world.story() == RECOVERED * 2
    assert len({e["incidentId"] for e in world.events}) == 2


def test_a_frozen_process_is_reported_and_recovers_unharmed(world, process):
    work = process.open("job", idle=0.5, is_busy=True)
    world.watched(0.2)
    process.is_frozen = True
    world.watched(2)
    process.is_frozen = False
    world.watched(1)
    assert world.story(reason="process_silent") == world.story() == RECOVERED
    assert work.is_open


def test_a_rule_may_abort_for_silence_once_the_process_is_back(world, process):
    world.policy = Policy((Rule("abort", reasons=("process_silent",)),))
    work = process.open("job", is_busy=True)
    for process.link in (connected, cut_off, connected):
        world.watched(1)
    assert (work.aborted.reason, world.story()) == ("process_silent", ABORTED)


def test_a_process_that_comes_back_hung_after_it_was_given_up_is_freed(world, process):
    work = process.open("job", idle=1)
    world.unwatched(1.1)
    process.link = cut_off
    world.watched(6, step_ms=100)
    assert world.story(reason="no_progress") == ["deadlock_detected", "session_lost"]
    process.link = connected
    world.watched(0.5)
    work.touch()
    world.watched(0.5)
    assert world.story(incidentId=work.aborted.incident_id) == ABORTED


def test_the_cap_delays_aborts_but_no_alert(world, process):
    world.policy = Policy(aborts_per_second=1)
    works = [process.open(f"s{number}", idle=0.1) for number in range(3)]
    stopped = []
    for seconds in (0.5, 1, 1):
        world.watched(seconds)
        assert len(world.of("deadlock_detected")) == 3
        stopped.append(sum(work.is_told_to_stop for work in works))
    assert stopped == [1, 2, 3]


def test_a_record_that_changes_between_scan_and_verdict_is_judged_as_it_is_now(world):
    holder, daemon = world.holder(), world.daemon()
    world.watched()
    holder.beat(run(deadline=0, step="old"))

    def refile_after_the_tick(call):
        daemon.link, reply = connected, call()
        holder.beat(run(deadline=0, step="new"))
        return reply

    daemon.link = refile_after_the_tick
    world.watched(0.1)
    assert [event["stagnantStep"] for event in world.events] == ["new"]


def twice(call):
    call()
    return call()


def every_seventh_reply_lost():
    calls = iter(range(10**6))
    return lambda call: lose_reply(call) if next(calls) % 7 == 6 else call()


@pytest.mark.parametrize("link", [lambda: twice, every_seventh_reply_lost])
def test_every_script_may_run_twice_or_lose_its_reply(world, process, link):
    world.policy = Policy(aborts_per_second=100)
    process.link, world.daemon().link = link(), link()
    hung, _ = process.open("hung", idle=0.3), process.open("stays", is_busy=True)
    world.watched(1)
    hung.touch()
    world.watched(0.5)
    process.kill()
    world.watched(8, step_ms=100)
    assert world.story(sessionId="hung") == ABORTED
    assert len(world.of("snapshot_exported")) == 1
    assert world.story(sessionId="stays") == ["deadlock_detected", "session_lost"]
    assert [event["seq"] for event in world.events] == [1, 2, 3, 4, 5]
    assert world.leaked_keys() == []
