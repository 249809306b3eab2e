"""When many sessions stall at once, the alerts go first, and nothing is lost for it."""

import itertools
from collections import Counter

from structlog.testing import capture_logs

from session_watchdog.store.leader import BATCH_MAX
from support.world_agents import report, run

STALLS = 2 * BATCH_MAX + 10


def stall_together(world):
    process = world.process()
    works = [process.open(f"job-{number}", idle=1) for number in range(STALLS)]
    world.watched(seconds=0.9)
    world.watched(seconds=0.1)
    while len(world.of("deadlock_detected")) < STALLS:
        world.watched(seconds=0.05)
    return process, works


def ring(process):
    for _ in range(STALLS // BATCH_MAX + 1):
        process.answer_bell()


def test_every_verdict_comes_before_any_outcome_and_each_is_logged_once(world):
    with capture_logs() as lines:
        process, works = stall_together(world)
        assert [each["type"] for each in world.events] == ["deadlock_detected"] * STALLS
        ring(process)
        world.watched(seconds=1)
        for work in works:
            work.touch()
        world.watched(seconds=1)
    assert all(work.aborted for work in works)
    each_once = dict.fromkeys(("deadlock_detected", "snapshot_exported", "session_aborted"), STALLS)
    assert Counter(each["type"] for each in world.events) == each_once
    assert Counter(line["event"] for line in lines if "incident" in line) == each_once


def flood(world, counts):
    """Every 50 ms, that many new stalls and one warning. Yields how many warnings are unread."""
    holder, numbers = world.holder(), itertools.count()
    for step, count in enumerate(counts):
        stalls = [run(next(numbers), deadline=0) for _ in range(count)]
        holder.beat(*stalls, report("warning", f"w{step}"))
        world.unwatched(0.05)
        world.watched()
        yield world.redis.xlen(world.keys("reports"))


def test_a_steady_flood_that_began_as_a_burst_soon_has_its_reports_read(world):
    unread = list(flood(world, [2 * BATCH_MAX] + [50] * 20))
    assert unread[1] > 0
    assert unread[-5:] == [0] * 5


def test_an_endless_rush_holds_reports_back_only_once(world, monkeypatch):
    monkeypatch.setattr("session_watchdog.daemon.burst._SECONDS_MAX", 0.12)
    unread = list(flood(world, [BATCH_MAX] * 8))
    assert unread[2] > 0
    assert unread[-4:] == [0] * 4


def test_a_holder_obeys_a_flood_at_once_and_then_answers_for_all_of_it(world):
    process, works = stall_together(world)
    ring(process)
    world.watched(seconds=0.05)
    assert all(work.is_told_to_stop for work in works)
    world.watched(seconds=0.25)
    assert world.redis.hlen(world.keys("inbox", process.holder.id)) == 0


def test_a_verdict_on_an_earlier_stall_does_not_stop_the_next_one(world):
    process = world.process()
    work = process.open("job", idle=1)
    while not world.of("deadlock_detected"):
        world.watched(seconds=0.05)
    (command,) = world.redis.lrange(world.keys("bell", process.holder.id), 0, -1)
    work.touch()
    world.unwatched(1.5)
    process.keeper.hear_commands([command.replace(b".abort.", b".late.")])
    world.unwatched(0.1)
    assert not work.is_told_to_stop


def test_commands_that_are_yet_unread_outlive_a_loss_of_redis(world):
    process, works = stall_together(world)
    ring(process)
    world.restart_redis()
    world.watched(seconds=4)
    for work in works:
        work.touch()
    world.watched(seconds=1)
    assert all(work.aborted for work in works)
    assert len(world.of("session_aborted")) == STALLS
    assert not world.of("session_recovered")
