"""Whatever is in Redis, it is reported and skipped, and the scan neither stops nor spins."""

import json
from contextlib import suppress

import pytest

from agents_sdk.wire.judging import records
from support.world_agents import report, run

SHARED_KEYS = [
    *("meta", "heard", "noticed", "silence", "due", "wake", "sessions", "ended", "waits", "warned"),
    *("reports", "events", "incidents", "closed", "held-back", "exports", "export-order"),
    *("snapshots", "snapshot-order"),
]
HOLDER_KEYS = ["holder", "runs", "leases", "inbox", "bell", "open"]


def a_hang_is_still_freed(world, process=None):
    work = (process or world.process(lease=1)).open("witness", idle=0.2)
    world.watched(0.6)
    work.touch()
    world.watched(0.3)
    assert world.story(sessionId="witness") == ["deadlock_detected", "session_aborted"]
    assert world.of("snapshot_exported", sessionId="witness")


def nothing_is_left(world):
    for process in world.processes:
        process.kill()
    world.watched(12, step_ms=200)
    assert [name for name in world.leaked_keys() if not name.startswith(b"broken:")] == []


@pytest.mark.parametrize(
    "raw", [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"id": 5}', b'{"limits": [{}]}', b"[" * 5_000]
)
def test_a_corrupt_record_is_reported_and_its_neighbour_judged(world, raw):
    world.holder(lease=1).beat(run(1, 0), ["waits", "1", "{"], run(2, 0, id="neighbour"))
    world.redis.hset(world.keys("runs", "web1"), "1", raw)
    world.watched()
    assert [event["sessionId"] for event in world.events] == ["neighbour"]
    assert {each.partition(":")[0] for each in world.complaints} == {
        "run web1-1",
        "waits of web1-1",
    }
    nothing_is_left(world)


@pytest.mark.parametrize("field", ["v", "about", "clock", "number", "leaseMs", "cursor"])
@pytest.mark.parametrize("value", [b"\xff", b"nan", b"(5"])
def test_a_corrupt_holder_is_cleared_away(world, field, value):
    world.holder(lease=1).beat(*(run(number, 0) for number in range(3)))
    world.redis.hset(world.keys("holder", "web1"), field, value)
    a_hang_is_still_freed(world)
    nothing_is_left(world)


def test_names_that_are_not_utf8_are_cleared_away(world):
    world.watched()
    client, prefix = world.redis, world.keys.prefix.encode()
    client.hset(prefix + b"holder:\xff", mapping={"about": "{}", "clock": 5, "number": 1})
    for number in range(300):
        client.hset(prefix + b"runs:\xff", b"\xfe%d" % number, "{}")
        client.zadd(prefix + b"leases:\xff", {b"\xfe%d" % number: 0})
    client.sadd(prefix + b"due", b"\xff")
    client.zadd(prefix + b"silence", {b"\xff": 100})
    client.zadd(prefix + b"export-order", {b"\xff": 0})
    client.hset(prefix + b"waits", b"\xff", b"\xff")
    a_hang_is_still_freed(world)
    assert world.complaints
    nothing_is_left(world)


@pytest.mark.parametrize("name", SHARED_KEYS)
@pytest.mark.parametrize("is_leading", [False, True])
def test_a_shared_key_of_the_wrong_type_is_set_aside(world, name, is_leading):
    if is_leading:
        world.watched()
    world.redis.set(world.keys(name), "someone else's")
    world.watched()
    assert world.redis.get(world.keys("broken", name)) == b"someone else's"
    assert world.redis.ttl(world.keys("broken", name)) > 0
    assert "overwrote 1 of" in world.of("history_lost")[-1]["summary"]
    a_hang_is_still_freed(world)


@pytest.mark.parametrize("field", ["clock", "seq", "sent", "incidents", "snapshotBytes", "epoch"])
def test_a_corrupt_counter_starts_anew(world, field):
    world.holder().beat(run(deadline=0))
    world.watched()
    world.redis.hset(world.keys.meta, field, b"\xff")
    world.daemons[0].kill()
    world.watched(1.2)
    a_hang_is_still_freed(world)


@pytest.mark.parametrize("kind", HOLDER_KEYS)
def test_a_live_holder_replaces_a_key_of_its_own_that_was_overwritten(world, kind):
    process = world.process(lease=1)
    process.open("healthy", idle=0.2, is_busy=True)
    world.watched(0.5)
    world.redis.set(world.keys(kind, process.holder.id), "someone else's")
    a_hang_is_still_freed(world, process)
    assert world.story(sessionId="healthy") == []
    assert world.of("history_lost")


@pytest.mark.parametrize("kind", HOLDER_KEYS)
def test_a_dead_holder_with_a_key_of_the_wrong_type_is_cleared_away(world, kind):
    world.holder(lease=1).beat(run(deadline=0))
    world.redis.set(world.keys(kind, "web1"), "someone else's")
    a_hang_is_still_freed(world)
    assert world.complaints
    nothing_is_left(world)


@pytest.mark.parametrize("kind", ["bell", "inbox"])
def test_commands_that_cannot_be_stored_cost_no_alert_and_no_other_holder_its_own(world, kind):
    broken, sound = world.holder("web1"), world.holder("web2")
    for holder in (broken, sound):
        holder.beat(run(1, 0), run(2, 0))
    world.redis.set(world.keys(kind, "web1"), "someone else's")
    world.watched()
    assert [event["seq"] for event in world.of("deadlock_detected")] == [1, 2, 3, 4]
    assert len(sound.commands()) == world.redis.llen(world.keys("bell", "web2")) == 2
    assert "WRONGTYPE" in world.complaints[0]


def test_a_report_with_the_byte_that_joins_a_reply_does_not_garble_its_neighbours(world):
    holder = world.holder()
    holder.beat(report("warning", "before"))
    world.redis.xadd(world.keys("reports"), {"holder": "web1", "report": b"\xff{\xff"})
    holder.beat(report("warning", "after"))
    world.watched()
    assert (world.story(), len(world.complaints)) == (["stall_warning"] * 2, 1)


def test_a_bad_report_does_not_hold_up_the_next(world):
    bad = [["report", "{"], report("novel", "abc"), report("failed", "../etc")]
    world.redis.xadd(world.keys("reports"), {"other": "fields"})
    world.holder().beat(*bad, report("warning", "good"))
    world.watched()
    assert (world.story(), len(world.complaints)) == (["stall_warning"], 4)


def test_a_holder_in_a_later_version_is_reported_and_left_as_it_is_while_it_lives(world):
    holder = world.holder(lease=1)
    holder.beat(*(run(number, 0) for number in range(300)))
    world.redis.hset(world.keys("holder", "web1"), "v", 2)
    for _ in range(4):
        world.watched(0.5)
        holder.beat()
    assert world.events == []
    assert "protocol version 2; upgrade the daemon" in world.complaints[0]
    assert world.redis.zcard(world.keys("leases", "web1")) == 300
    assert world.redis.zcard(world.keys("sessions")) == 300
    nothing_is_left(world)


def test_text_past_its_bound_is_cut_with_a_mark(world):
    labels = {f"label{number}": "v" * 5_000 for number in range(100)}
    world.holder().beat(run(deadline=0, id="é" * 5_000, labels=labels, step="s" * 50_000))
    world.watched()
    (event,) = world.events
    assert event["sessionId"] == "é" * (records.NAME_MAX - 1) + "…"
    assert {len(value) for value in event["labels"].values()} == {records.NAME_MAX}
    assert len(event["labels"]) == records.LABELS_MAX
    assert event["stagnantStep"] == "s" * (records.TEXT_MAX - 1) + "…"


def test_a_command_that_cannot_be_read_is_cleared_and_harms_nobody(world):
    process = world.process(lease=1)
    process.open("healthy", idle=0.2, is_busy=True)
    world.watched()
    inbox = world.keys("inbox", process.holder.id)
    odd = {"a": "{", "b": json.dumps({"id": ["b"]}), "c": '{"id": "\\ud800"}'}
    world.redis.hset(inbox, mapping=odd)
    for _ in range(10):
        with suppress(ValueError, TypeError, KeyError):  # The keeper's one complaint.
            world.watched(0.1)
    assert not world.redis.exists(inbox)
    a_hang_is_still_freed(world, process)
