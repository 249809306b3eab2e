"""More stalls at once than one turn of the keeper, or one tick of the daemon, can take."""

from support.world import finish

STALLS = 700


def stalled_together(world):
    process = world.process()
    works = [process.open(f"job-{n}", idle=1) for n in range(STALLS)]
    world.watched(0.8)
    # Short of a freeze, and with no turn in between.
    world.now_ms += 210
    return process, works


def test_the_first_verdicts_do_not_wait_for_the_last_review_and_spare_the_healthy(world):
    process, works = stalled_together(world)
    works[-1].touch()
    process.keeper.turn()
    process.send()
    world.daemons[0].step()
    assert 0 < len(world.of("deadlock_detected")) < STALLS - 1
    world.watched(0.5)
    verdicts = world.of("deadlock_detected")
    assert sorted(each["sessionId"] for each in verdicts) == sorted(w.id for w in works[:-1])
    assert min(each["inactiveDurationMs"] for each in verdicts) >= 1000


def test_verdicts_go_out_before_what_follows_from_them(world):
    process, works = stalled_together(world)
    process.step()
    finish(world.daemons[0].scanner.step())
    process.answer_bell()
    world.watched(1)
    for work in works:
        work.leave()
    world.watched(1)
    types = [each["type"] for each in world.events]
    assert types[:STALLS] == ["deadlock_detected"] * STALLS
    assert types.count("session_aborted") == types.count("snapshot_exported") == STALLS
