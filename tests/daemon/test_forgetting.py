"""Redis restarts or fails over, and comes back with less than it had."""

import pytest

from support.world_agents import connected, cut_off, run


def test_a_first_start_and_a_restart_of_the_daemon_lose_no_history(world):
    world.watched(1)
    world.daemons[0].kill()
    world.watched(2)
    assert world.daemons[0].term is not None
    assert world.events == []


@pytest.mark.parametrize("keeps_dump", [False, True])
def test_a_restart_of_redis_starts_one_new_epoch_and_says_so_once(world, keeps_dump):
    leader, _ = world.daemon(), world.daemon()
    world.watched(1)
    epoch = leader.term.epoch
    world.restart_redis(world.dump() if keeps_dump else None)
    world.watched(2)
    (event,) = world.events
    assert event["type"] == "history_lost"
    assert [each.term.epoch for each in world.daemons if each.term] == [event["epoch"]] != [epoch]


def test_a_verdict_that_is_repeated_after_a_loss_has_the_same_id(world):
    world.process(lease=1).open("job", idle=0.2, observe=True)
    world.watched(1)
    (before,) = world.of("deadlock_detected")
    world.restart_redis()
    world.watched(1)
    (after,) = world.of("deadlock_detected")
    assert after["id"] == before["id"]
    assert after["epoch"] != before["epoch"]


def test_an_abort_under_way_is_still_reported_after_a_loss(world):
    work = world.process(lease=1).open("job", idle=0.2)
    world.watched(1)
    world.restart_redis()
    world.watched(0.5)
    work.leave()
    world.watched(0.5)
    assert world.story(incidentId=work.aborted.incident_id) == ["session_aborted"]


@pytest.mark.parametrize("later_outcomes", [0, 1_001])
def test_an_incident_that_an_old_dump_opens_again_is_ended_again(world, later_outcomes):
    process = world.process(lease=1)
    work = process.open("job", idle=0.2, observe=True)
    world.watched(1)
    dump, work.is_busy = world.dump(), True
    world.watched(3)
    outcomes = process.keeper.incidents._reports._outcomes
    outcomes.extend((0, {"kind": "ended", "incident": f"other{n}"}) for n in range(later_outcomes))
    world.restart_redis(dump)
    world.watched(1)
    assert world.story(sessionId="job") == ["deadlock_detected", "session_recovered"]


def test_silence_that_an_old_dump_holds_is_not_held_against_a_live_process(world):
    process = world.process(lease=2)
    process.open("job", is_busy=True)
    world.watched(0.1)
    process.link = cut_off
    world.watched(1.8)
    dump, process.link = world.dump(), connected
    world.watched(1)
    world.restart_redis(dump)
    process.link = cut_off
    world.watched(1)
    process.link = connected
    world.watched(3)
    assert world.story() == ["history_lost"]


def test_a_process_that_died_is_still_found_in_an_old_dump(world):
    world.holder(lease=2).beat(run())
    world.watched(1)
    world.restart_redis(world.dump())
    world.watched(2.5)
    assert world.story() == ["history_lost", "deadlock_detected"]


def test_the_log_and_the_watch_clock_go_on_when_only_their_counters_are_evicted(world):
    world.watched()
    world.redis.hset(world.keys.meta, "clock", 10**9)
    world.daemons[0].kill()
    world.watched(1.5)
    world.holder(lease=1).beat(run(1, deadline=0), run(2, id="other"))
    world.watched(0.5)
    world.redis.delete(world.keys.meta)
    world.watched(11, step_ms=100)
    assert world.story(sessionId="other") == ["deadlock_detected"]
    assert [event["seq"] for event in world.events] == [1, 2, 3, 4]


def test_a_loss_that_both_redis_and_the_broker_show_is_announced_once(world):
    leader = world.daemon()
    world.watched(1)
    former = leader.term.epoch
    world.restart_redis()
    world.watched(1)
    leader.scanner.leadership.note_published_epoch(former)
    world.watched(1)
    assert world.story() == ["history_lost"]
