"""A keeper that judges for itself, beside real daemons and scripts, on an injected clock."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk import StepStalled
from agents_sdk._abort.at_progress import check_aborts
from agents_sdk._keeper.measuring import leases
from agents_sdk.wire.judging.policy import VERDICT_REASONS, Policy, Rule
from support.schemas import strict
from support.waiting import wait_for
from support.world_agents import connected, cut_off, lose_reply, report

ABORTED = ["deadlock_detected", "session_aborted"]


@pytest.fixture
def process(world):
    return world.process(lease=60, enforce_offline=True)


def lose_redis(world, process):
    """Once the process has heard the daemon, and until it has noticed the loss."""
    world.watched(1)
    process.link = cut_off
    process.keeper.outbox.is_urgent = True
    world.unwatched(2)


def restore_redis(world, process):
    process.link = connected
    world.watched(1)


def answer_bells(world):
    for process in world.processes:
        process.answer_bell()
        process.step()


STALLS = {
    "no_progress": ({"idle": 3}, lambda s: s.step("call")),
    "session_timeout": ({"timeout": 3}, lambda s: s.step("call")),
    "step_timeout": ({}, lambda s: s.step("call", timeout=3)),
    "wait_timeout": ({}, lambda s: s.waiting("call", timeout=3)),
}


@pytest.mark.parametrize("reason", STALLS)
def test_a_verdict_is_the_one_that_a_daemon_gives_and_comes_as_soon(world, process, reason):
    limits, block = STALLS[reason]
    lose_redis(world, process)
    works = process.open("cut off", **limits), world.process().open("watched", **limits)
    for work in works:
        work.enter(block)
    world.watched(2.95)
    assert not any(work.is_told_to_stop for work in works)
    world.watched(0.1)
    answer_bells(world)
    for work in works:
        work.leave()
        assert (work.aborted.reason, work.aborted.step) == (reason, "call")
    assert world.story(sessionId="cut off") == []
    restore_redis(world, process)
    ours, theirs = (world.of("deadlock_detected", sessionId=work.id)[0] for work in works)
    assert ours.keys() - theirs.keys() == {"judgedOfflineAt"}
    assert ours["summary"].startswith(theirs["summary"])
    for name in ("reason", "stagnantStep", "inactiveDurationMs", "suggestedAction"):
        assert ours[name] == theirs[name]
    assert world.story(incidentId=works[0].aborted.incident_id) == ABORTED
    assert len(world.of("snapshot_exported", sessionId="cut off")) == 1
    for event in world.events:
        strict("event").validate(event)


def test_repetition_is_aborted(world, process):
    lose_redis(world, process)
    work = process.open("loop", max_repeats=4)
    for _ in range(4):
        work.do(lambda s: s.record("search", "q", "nothing"))
    world.unwatched(0.1)
    work.leave()
    assert work.aborted.reason == "repetition"


def test_without_the_option_nothing_is_aborted(world):
    work = world.process().open("job", idle=1)
    world.unwatched(10)
    assert not work.is_told_to_stop


def test_a_daemon_that_is_there_does_the_judging(world, process):
    world.watched(20)
    work = process.open("job", idle=5)
    world.watched(5.1)
    answer_bells(world)
    work.leave()
    world.watched(5)
    assert world.story() == ABORTED
    assert "judgedOfflineAt" not in world.of("deadlock_detected")[0]


def test_a_daemon_that_died_between_two_beats_is_waited_for_under_two_seconds(world, process):
    world.watched(2)
    work = process.open("job", idle=1)
    world.watched(0.9)
    world.unwatched(2)
    work.leave()
    assert work.aborted.reason == "no_progress"
    world.watched(1)
    assert world.story() == ABORTED


def test_healthy_and_frozen_work_is_left_alone(world, process):
    lose_redis(world, process)
    busy, frozen = process.open("busy", idle=1, is_busy=True), process.open("frozen", idle=2)
    world.unwatched(1)
    process.is_frozen = True
    world.unwatched(30)
    process.is_frozen = False
    world.unwatched(0.8)
    assert not frozen.is_told_to_stop
    world.unwatched(0.4)
    assert frozen.is_told_to_stop and not busy.is_told_to_stop


@pytest.mark.parametrize("outage", [cut_off, lose_reply, connected], ids=lambda f: f.__name__)
@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("back_after", [0.95, 1.0, 1.45, 1.5, 1.55, 1.75, 3])
def test_a_daemon_that_returns_around_the_verdict_adds_no_second(
    world, process, outage, observe, back_after
):
    world.watched(1)
    process.link = outage
    work = process.open("job", idle=1, observe=observe)
    world.unwatched(back_after)
    restore_redis(world, process)
    assert work.is_told_to_stop != observe
    work.leave()
    world.watched(0.2)
    assert world.story() == (["deadlock_detected", "session_ended"] if observe else ABORTED)
    assert len(world.of("snapshot_exported")) == 1
    assert len({each["incidentId"] for each in world.events}) == 1


def test_a_verdict_whose_command_was_cut_off_is_given_again_and_filed_once(world, process):
    work = process.open("job", idle=2)
    world.watched(1.9)
    world.unwatched(0.15)
    process.link = cut_off
    world.watched(2)
    assert world.story() == ["deadlock_detected"]
    work.leave()
    assert work.aborted
    restore_redis(world, process)
    assert world.story() == ABORTED


@pytest.mark.parametrize("back_after", [0, 0.1, 1])
def test_a_daemons_late_command_for_a_recovered_step_costs_nothing(world, process, back_after):
    work = process.open("job", idle=60, recover=2)
    step = work.do(lambda s: s.step("call", idle=2))
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(work.do, lambda _: hang_in(step))
        wait_for(lambda: step.attempt and step.attempt.closed is False)
        world.watched(1.9)
        world.unwatched(0.15)
        process.link = cut_off
        world.watched(2)
        wait_for(lambda: world.unwatched(0.05) or stalled.done())
    assert isinstance(stalled.exception(), StepStalled)
    world.unwatched(back_after)
    restore_redis(world, process)
    assert world.story() == ["deadlock_detected", "step_recovered"]
    assert not work.is_told_to_stop and work.session._run.abort.recoveries == 1


def hang_in(step):
    """The world's keepers never interrupt, so this looks for its abort."""
    with step:
        wait_for(lambda: check_aborts(step.run))


def test_the_incidents_of_an_outage_reach_a_redis_that_comes_back_empty(world, process):
    lose_redis(world, process)
    works = [process.open(f"job-{n}", idle=1) for n in range(3)]
    world.unwatched(1.5)
    for work in works:
        work.leave()
    world.restart_redis()
    restore_redis(world, process)
    for work in works:
        assert world.story(sessionId=work.id) == ABORTED
        assert len(world.of("snapshot_exported", sessionId=work.id)) == 1


def test_each_stall_that_is_only_observed_is_an_incident(world, process):
    lose_redis(world, process)
    work = process.open("job", idle=1, observe=True)
    for _ in range(2):
        world.unwatched(3)
        work.touch()
    restore_redis(world, process)
    assert world.story()[:4] == ["deadlock_detected", "session_recovered"] * 2


@pytest.mark.parametrize(
    ("policy", "aborted"),
    [
        (Policy(observe=True), []),
        (Policy((Rule("alert", services=("te*",)),)), []),
        (Policy((Rule("alert", services=("other",)),)), ["free", "gold"]),
        (Policy((Rule("alert", labels={"tier": "g*"}),)), ["free"]),
        (Policy((Rule("abort", labels={"tier": "gold"}), Rule("alert"))), ["gold"]),
        (Policy((Rule("alert", reasons=("no_progress",)),)), []),
    ],
)
def test_the_last_policy_heard_decides(world, process, policy, aborted):
    world.watched(1)
    world.policy = policy
    world.watched(13)
    lose_redis(world, process)
    works = [process.open(tier, idle=1, labels={"tier": tier}) for tier in ("free", "gold")]
    world.unwatched(2)
    assert [work.id for work in works if work.is_told_to_stop] == aborted
    restore_redis(world, process)
    assert len(world.of("deadlock_detected")) == 2


@pytest.mark.parametrize(
    ("policy", "observe", "would_abort"),
    [
        (Policy(), False, False),
        (Policy(), True, True),
        (Policy(observe=True), False, True),
        (Policy((Rule("alert"),), observe=True), False, False),
    ],
)
def test_the_incident_says_what_observe_mode_spared_and_what_it_waited_for(
    world, process, monkeypatch, policy, observe, would_abort
):
    monkeypatch.setattr(leases, "model_of", lambda *_: "big-1")
    monkeypatch.setattr(leases, "peer_of", lambda *_: "llm.example")
    world.policy = policy
    lose_redis(world, process)
    work = process.open("job", idle=1, observe=observe)
    world.unwatched(2)
    work.leave()
    restore_redis(world, process)
    (verdict,) = world.of("deadlock_detected")
    assert "judgedOfflineAt" in verdict
    assert ("would have been aborted" in verdict["summary"]) is would_abort
    shared = {(e["wouldAbort"], e["model"], e["peer"]) for e in world.events}
    assert shared == {(would_abort, "big-1", "llm.example")}


def test_a_process_that_never_met_the_daemon_follows_the_policy_that_it_left(world):
    world.policy = Policy(observe=True)
    world.watched(0.2)
    world.redis.hdel(world.keys.meta, "observedAt")
    work = world.process(enforce_offline=True).open("job", idle=1)
    world.unwatched(5)
    assert not work.is_told_to_stop
    assert work.session._run.holder.is_observed(), "A budget would abort."


@pytest.mark.parametrize(
    "stored", ["[", '{"abortsPerSecond": -1}', '{"rules": [{"action": "new"}]}']
)
def test_a_policy_that_cannot_be_understood_aborts_nothing(world, process, stored):
    world.redis.hset(world.keys.meta, mapping={"policy": stored, "policyDigest": "other"})
    work = process.open("job", idle=1)
    world.unwatched(3)
    assert not work.is_told_to_stop
    world.watched(0.2)
    assert world.story() == ["deadlock_detected"]


def test_only_a_client_that_lacks_the_policy_is_sent_it(world):
    world.watched(0.2)
    holder = world.holder()
    assert len(holder.beat()) == 4
    assert Policy.parse(json.loads(holder.beat(policy="")[4])) == Policy()
    assert len(holder.beat(policy=world.redis.hget(world.keys.meta, "policyDigest").decode())) == 4


_TEXT = st.text('a*?["\\\né😀', max_size=5)
_TEXTS = st.lists(_TEXT, max_size=3).map(tuple)
_RULES = st.builds(
    Rule,
    st.sampled_from(["abort", "alert"]),
    _TEXTS,
    st.lists(st.sampled_from(VERDICT_REASONS), max_size=3).map(tuple),
    st.dictionaries(_TEXT, _TEXT, max_size=2),
)


@given(st.lists(_RULES, max_size=3), st.booleans(), st.none() | st.floats(1e-9, 1e9))
def test_a_policy_arrives_whole(rules, observe, cap):
    policy = Policy(tuple(rules), observe, cap)
    assert Policy.parse(json.loads(json.dumps(policy.as_json()))) == policy


@pytest.mark.parametrize("judged_by", ["the keeper", "a daemon that then dies", "both in turn"])
def test_aborts_keep_to_the_cap_and_none_is_lost(world, process, judged_by):
    world.policy = Policy(aborts_per_second=0.25)
    world.watched(1)
    if judged_by != "a daemon that then dies":
        world.unwatched(27)
    works = [process.open(f"job-{n}", idle=1) for n in range(4)]
    first = world.watched if judged_by == "a daemon that then dies" else world.unwatched
    then = world.watched if judged_by == "both in turn" else world.unwatched
    first(1.2)
    answer_bells(world)
    assert sum(work.is_told_to_stop for work in works) == 1
    works[-1].is_busy = True
    then(3)
    assert sum(work.is_told_to_stop for work in works) <= 2
    then(6)
    assert [work.is_told_to_stop for work in works] == [True, True, True, False]


def test_a_wait_for_a_session_closes_no_cycle_since_another_process_may_run_it(world, process):
    lose_redis(world, process)
    works = [process.open(id) for id in "ab"]
    for work, other in zip(works, "ba", strict=True):
        work.enter(lambda s, other=other: s.waiting("reply", on=other))
    world.unwatched(5)
    assert not any(work.is_told_to_stop for work in works)


@pytest.mark.parametrize("at", [-1, 2**53])
def test_a_verdict_with_an_absurd_time_is_still_filed(world, at):
    world.holder().beat(report("opened", "one", verdict={"at": at}))
    world.watched(0.1)
    assert world.story() == ["deadlock_detected"]
