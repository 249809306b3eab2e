"""The watch clock, and who may advance it."""

import pytest

from agents_sdk.wire.scripts import ENDED
from session_watchdog.store.leader import NotLeader
from support.world import finish
from support.world_agents import connected, cut_off, lose_reply, run


@pytest.fixture
def holder(world):
    world.watched()
    holder = world.holder(lease=2)
    holder.beat(run(step="thinking"))
    return holder


@pytest.mark.parametrize("step_ms", [1, 50, 199])
def test_silence_is_reported_after_the_lease_and_never_before(world, holder, step_ms):
    world.watched(1.999, step_ms)
    assert world.events == []
    world.watched(3 * step_ms / 1000, step_ms)
    (event,) = world.events
    assert (event["reason"], event["stagnantStep"]) == ("process_silent", "thinking")
    assert event["inactiveDurationMs"] >= 2_000


def test_a_beat_that_lands_during_a_slow_tick_gets_its_whole_lease(world):
    daemon, holder = world.daemon(), world.holder(lease=2)
    world.watched(1)

    def slow(call):
        daemon.link = connected
        world.now_ms += 150
        holder.beat(run())
        return call()

    daemon.link = slow
    world.now_ms += 50
    daemon.step()
    world.watched(1.999, step_ms=10)
    assert world.events == []


def test_each_beat_gives_a_new_lease(world, holder):
    for _ in range(5):
        world.watched(1.9)
        holder.beat()
    assert world.events == []


def test_silence_during_an_outage_is_not_counted(world, holder):
    world.unwatched(600)
    world.watched(1.7)
    assert world.events == []


def test_silence_counted_before_an_outage_is_kept(world, holder):
    world.watched(1.5)
    world.unwatched(600)
    world.watched(0.5)
    assert world.story() == ["deadlock_detected"]


@pytest.mark.parametrize("link", [cut_off, lose_reply])
def test_ticks_that_fail_do_not_add_up_to_a_lease(world, holder, link):
    world.daemons[0].link = link
    world.watched(10)
    world.daemons[0].link = connected
    world.watched(1.5)
    assert world.events == []


def test_a_slow_link_delays_the_verdict_but_does_not_blind_the_daemon(world, holder):
    world.watched(10, step_ms=600)
    assert world.story() == ["deadlock_detected"]


def test_a_flapping_daemon_cannot_hide_a_death(world, holder):
    for _ in range(10):
        world.daemons[0].kill()
        world.daemon()
        world.watched(1.3)
    assert world.story() == ["deadlock_detected"]


def test_a_holder_with_no_runs_expires_without_an_event(world, holder):
    holder.beat(["close", "1"])
    world.watched(2.2)
    assert (world.events, world.leaked_keys()) == ([], [])


def test_a_process_that_never_comes_back_is_lost_after_ten_leases(world, holder):
    world.watched(21.9, step_ms=100)
    assert world.story() == ["deadlock_detected"]
    world.watched(0.4)
    assert world.story() == ["deadlock_detected", "session_lost"]
    assert world.leaked_keys() == []


def test_every_run_of_a_large_process_is_reported_once_and_cleared(world):
    holder = world.holder(lease=0.1)
    holder.beat(*(run(number, id=f"s{number}") for number in range(900)))
    world.watched(2)
    for type in ("deadlock_detected", "session_lost"):
        assert sorted(e["sessionId"] for e in world.of(type)) == sorted(f"s{n}" for n in range(900))
    assert world.leaked_keys() == []


def test_a_beat_between_the_scan_and_the_verdict_cancels_the_verdict(world, holder):
    world.watched(2)

    def beat_after_the_tick(call):
        reply = call()
        if len(reply) > 2 and reply[2]:
            holder.beat()
        return reply

    world.daemons[0].link = beat_after_the_tick
    world.watched(1)
    assert holder.number == 2
    assert world.events == []


def test_a_standby_leaves_a_live_leader_alone(world, holder):
    standby = world.daemon()
    world.watched(5)
    assert standby.scanner.leadership.is_standby
    assert world.story() == ["deadlock_detected"]


def test_a_standby_takes_over_after_a_second_in_the_same_epoch(world, holder):
    leader, standby = world.daemons[0], world.daemon()
    world.watched(1.5)
    leader.kill()
    world.watched(0.95)
    assert standby.term is None
    world.watched(0.1)
    assert standby.term.epoch == leader.term.epoch
    world.watched(0.7)
    assert world.story() == ["deadlock_detected"]


def test_of_two_standbys_one_takes_over(world, holder):
    standbys = [world.daemon(), world.daemon()]
    world.daemons[0].kill()
    world.watched(1.5)
    assert sum(each.term is not None for each in standbys) == 1


def test_a_leader_that_resigns_is_replaced_at_once(world, holder):
    leader, standby = world.daemons[0], world.daemon()
    finish(leader.term.resign())
    leader.kill()
    world.watched()
    assert standby.term is not None


@pytest.mark.parametrize(
    "call",
    [
        lambda term: term.tick(0, 10**9, 0),
        lambda term: term.apply([(("scanned", "web1", "0", 0), None)]),
        lambda term: term.forget(["web1"]),
        lambda term: term.release_aborts(1),
        lambda term: term.mark_sent(1),
    ],
)
def test_every_script_refuses_the_former_leader(world, holder, call):
    former, _ = world.daemons[0], world.daemon()
    former.kill()
    world.watched(4)
    before = world.dump()
    with pytest.raises(NotLeader):
        finish(call(former.term))
    finish(former.term.resign())
    assert world.dump() == before


def test_a_namespace_that_a_later_release_has_led_is_left_alone(world):
    world.redis.hset(world.keys.meta, "v", 2)
    world.redis.set(world.keys("silence"), "of another type in that release")
    before = world.dump()
    world.watched(2)
    assert world.daemons[0].term is None
    assert world.dump() == before


def test_a_notice_that_overtakes_the_filing_of_its_run_still_counts(world):
    world.run(ENDED, "web1", "1", "", 1)
    world.holder(lease=1).beat(run(1, id="ended"), run(2, id="open"))
    world.watched(2)
    assert [each["sessionId"] for each in world.events] == ["open"]


def test_a_notice_whose_holder_never_beats_is_cleared_away(world):
    world.run(ENDED, "web1", "1", "", 1)
    world.watched(1)
    assert (world.events, world.leaked_keys()) == ([], [])


def test_a_process_killed_just_after_an_abort_has_been_aborted(world):
    world.holder(lease=1).beat(run(1, deadline=0))
    world.watched(0.1)
    world.run(ENDED, "web1", "", "1", 0)
    world.watched(13, step_ms=200)
    assert (world.story(), world.leaked_keys()) == (["deadlock_detected", "session_aborted"], [])
