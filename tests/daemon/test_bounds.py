"""Everything that grows stops growing. The scripts' constants are lowered, so as to reach them."""

import gc
import json
import os
import re
from pathlib import Path

import pytest

from agents_sdk._keeper.beating import outbox, uploads
from agents_sdk._model.run import OPEN_STEPS_MAX, Run
from agents_sdk.wire.judging.policy import Policy
from support.world import finish
from support.world_agents import Work, connected, cut_off, report, run

ROOT = Path(__file__).parents[2]
SESSIONS = int(os.environ.get("CHURN_SESSIONS", 12_000))


def test_a_full_log_drops_its_oldest_events_and_says_so_once_there_is_room(world):
    world.shrink(EVENTS_MAX=10)
    world.holder().beat(*(report("warning", f"w{number}") for number in range(15)))
    world.watched(0.2)
    assert [event["seq"] for event in world.events] == list(range(6, 16))
    finish(world.daemons[0].term.mark_sent(15))
    world.watched(0.2)
    (event,) = world.of("history_lost")
    assert "dropped 5 events" in event["summary"]


def test_the_oldest_closed_incidents_go_and_open_ones_stay(world):
    world.shrink(CLOSED_INCIDENTS_MAX=2)
    world.holder().beat(report("opened", "open"), *(report("aborted", id) for id in "abcd"))
    world.watched()
    assert world.redis.zrange(world.keys("incidents"), 0, -1) == [b"open", b"c", b"d"]
    assert sum(name.startswith(b"incident:") for name in world.key_names()) == 3


def test_the_bounds_hold_when_one_script_passes_them_several_times(world):
    world.shrink(OPEN_A_HOLDER_MAX=3, INBOX_MAX=3, BELL_MAX=3, CLOSED_INCIDENTS_MAX=2)
    holder = world.holder()
    holder.beat(*(run(number, deadline=0) for number in range(10)))
    world.watched()
    assert [event["seq"] for event in world.events] == list(range(1, 18))
    assert len(holder.commands()) == world.redis.hlen(world.keys("open", "web1")) == 3
    assert world.redis.llen(world.keys("bell", "web1")) == 3
    assert world.redis.zcard(world.keys("incidents")) == 3 + 2
    assert sum(name.startswith(b"incident:") for name in world.key_names()) == 3 + 2


def test_a_client_that_never_answers_fills_neither_its_inbox_nor_the_incidents(world):
    world.shrink(OPEN_A_HOLDER_MAX=3, INBOX_MAX=3, BELL_MAX=3)
    holder = world.holder()
    for number in range(10):
        holder.beat(["close", str(number)], run(number + 1, deadline=0))
        world.watched()
    assert len(world.of("deadlock_detected")) == 10
    assert len(world.of("session_ended")) == 7
    assert len(holder.commands()) == world.redis.hlen(world.keys("open", "web1")) == 3
    assert world.redis.llen(world.keys("bell", "web1")) == 3


@pytest.mark.parametrize("bound", [{"SNAPSHOTS_MAX": 2}, {"SNAPSHOT_BYTES_MAX": 25}])
def test_the_oldest_snapshots_go_and_one_that_was_never_exported_is_an_event(world, bound):
    world.shrink(**bound)
    world.holder().beat(*(report("snapshot", id, "0123456789") for id in "abc"))
    world.watched()
    assert sorted(world.redis.hkeys(world.keys("snapshots"))) == [b"b", b"c"]
    assert [event["incidentId"] for event in world.of("snapshot_failed")] == ["a"]


def test_the_queue_of_exports_is_bounded(world):
    world.shrink(EXPORTS_MAX=2)
    world.daemon().exports = False
    world.holder().beat(*(report("snapshot", id, "{}") for id in "abc"))
    world.watched(0.1)
    assert world.redis.hlen(world.keys("exports")) == 2
    assert world.story() == ["history_lost"]


def test_past_their_bound_held_back_aborts_are_sent_and_not_dropped(world):
    world.shrink(HELD_BACK_MAX=2)
    world.policy = Policy(aborts_per_second=0.001)
    holder = world.holder()
    holder.beat(*(run(number, deadline=0) for number in range(5)))
    world.watched()
    assert world.redis.llen(world.keys("held-back")) == 2
    assert [command["action"] for command in holder.commands()].count("abort") == 3


def stall_and_recover(world, process, count):
    works = [process.open(f"s{number}", idle=0.2, observe=True) for number in range(count)]
    world.watched(1)
    assert len(world.of("deadlock_detected")) == count
    for work in works:
        work.is_busy = True


def test_an_outcome_that_redis_dropped_is_asked_for_again(world):
    process = world.process(lease=1)
    stall_and_recover(world, process, 5)
    world.shrink(REPORTS_MAX=3)
    world.unwatched(3)
    assert world.redis.xlen(world.keys("reports")) == 3
    world.watched(2)
    assert len(world.of("session_recovered")) == 5
    assert "reports from agents" in world.of("history_lost")[0]["summary"]


@pytest.mark.parametrize("remembered", [1_000, 0])
def test_an_outcome_that_the_keeper_dropped_is_sent_again(world, monkeypatch, remembered):
    monkeypatch.setattr("agents_sdk._keeper.obeying.reports.OUTCOMES_KEPT_MAX", remembered)
    process = world.process(lease=1)
    stall_and_recover(world, process, 5)
    monkeypatch.setattr(outbox, "REPORTS_QUEUED_MAX", 3)
    process.link = cut_off
    world.unwatched(3)
    process.link = connected
    world.watched(3)
    assert len(world.of("session_recovered")) == 5


def drained(box):
    items = []
    while box.has_news:
        box.beat(0)
        items += [item for chunk in box.chunks for item in json.loads(chunk.text)["items"]]
        box.chunks.clear()
    return items


def test_in_an_outage_the_keepers_queues_stop_growing_and_keep_the_outcome():
    box = outbox.Outbox("web1", {})
    box.report({"kind": "aborted"})
    for number in range(outbox.WARNINGS_QUEUED_MAX + 5):
        box.file(number, None, "{}")
        box.report({"kind": "warning"})
        box.close(number, "job")
    items = drained(box)
    kinds = [json.loads(item[1])["kind"] if item[0] == "report" else item[0] for item in items]
    assert {kind: kinds.count(kind) for kind in set(kinds)} == {
        "aborted": 1,
        "warning": outbox.WARNINGS_QUEUED_MAX,
        "ended": outbox.ENDED_QUEUED_MAX,
    }


def test_the_keeper_refuses_a_snapshot_until_those_that_wait_have_gone(monkeypatch):
    monkeypatch.setattr(uploads, "SNAPSHOT_BYTES_QUEUED_MAX", 10)
    box = outbox.Outbox("web1", {})
    assert [box.upload({}, "id", "12345") for _ in range(3)] == [True, True, False]
    box.uploads.hear(1, 0)
    assert box.upload({}, "id", "12345")


def test_steps_past_the_bound_run_untracked_and_harm_nobody(world):
    work = world.process().open("job", idle=0.2, is_busy=True)
    for _ in range(OPEN_STEPS_MAX + 5):
        work.enter(lambda session: session.step("leaked"))
    world.watched(0.3)
    assert len(work.session._run.scopes) == OPEN_STEPS_MAX
    assert world.events == []


def test_with_no_daemon_the_living_clear_away_the_dead(world):
    world.shrink(UNWATCHED_HOLDERS_MAX=3)
    for number in range(20):
        world.holder(f"h{number:02}").beat(run(1, 0), ["waits", "1", "{}"])
    assert sum(name.startswith(b"holder:") for name in world.key_names()) == 3
    assert world.redis.zcard(world.keys("sessions")) == world.redis.hlen(world.keys("waits")) == 3
    world.watched()
    assert "17 dead processes" in world.of("history_lost")[0]["summary"]


def test_a_holder_unheard_for_a_day_is_cleared_and_a_clean_exit_is_no_loss(world):
    world.holder("left").beat(run(), ["close", "1"])
    world.redis.zincrby(world.keys("heard"), -25 * 3600, "left")
    world.holder("alive").beat()
    assert world.key_names() == [b"heard", b"holder:alive"]


def test_a_live_process_that_was_cleared_by_mistake_sends_everything_again(world):
    process = world.process(lease=1)
    process.open("job", idle=0.3)
    world.unwatched(0.1)
    world.redis.zincrby(world.keys("heard"), -25 * 3600, process.holder.id)
    world.holder("other").beat()
    assert not world.redis.exists(world.keys("sessions"))
    world.watched(1)
    assert world.story(sessionId="job") == ["deadlock_detected"]


@pytest.mark.timeout(120 + SESSIONS // 1_000)
def test_sessions_opened_and_closed_leave_everything_where_it_began(world):
    """CHURN_SESSIONS=1000000 is the long form."""
    process = world.process()

    def churn(numbers):
        for start in numbers[::500]:
            works = [Work(process, f"s{start + each}", idle=600) for each in range(500)]
            world.watched(0.05)
            for work in works:
                work.leave()
        world.watched(0.05)

    def objects():
        gc.collect()
        return len(gc.get_objects())

    churn(range(1_000))
    before = objects()
    churn(range(1_000, SESSIONS))
    assert objects() - before < 1_000
    assert not [
        each for each in gc.get_objects() if type(each) is Run and each.holder is process.holder
    ]
    assert world.redis.zcard(world.keys("ended")) == 10_000
    process.kill()
    world.processes.clear()
    world.watched(601, step_ms=200)
    (name,) = world.redis.zrange(world.keys("histograms"), 0, -1)
    assert world.key_names() == [b"histogram:" + name, b"histograms", b"meta"]


def test_the_protocol_page_gives_the_value_of_every_bound_in_the_scripts():
    page = (ROOT / "agents_sdk/wire/README.md").read_text()
    scripts = [ROOT / "agents_sdk/wire/beat.lua", *ROOT.glob("watchdog/*/store/[ac]*.lua")]
    for script in scripts:
        for name, value in re.findall(r"(?m)^local (\w+_MAX) = (\d+)$", script.read_text()):
            assert re.search(rf"(?m)^\|.* {int(value):,}\b.*`{name}`", page), name
