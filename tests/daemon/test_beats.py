"""The holder's clock, and what the beat script makes of repeats, gaps and bad chunks."""

import pytest
import redis

from agents_sdk.wire.scripts import BEAT
from support.world_agents import connected, cut_off, lose_reply, report, run


def test_only_the_holders_own_clock_can_prove_a_stall(world):
    holder = world.holder(lease=3600)
    holder.beat(run(deadline=5_000), clock=4_999)
    world.watched(60, step_ms=200)
    assert world.events == []
    holder.beat(clock=5_000)
    world.watched()
    assert world.story() == ["deadlock_detected"]


def test_a_renewal_in_a_later_chunk_of_the_beat_is_in_time(world):
    holder = world.holder()
    holder.beat(run(1, 5_000), run(2, 5_000), clock=1_000)
    holder.beat(["renew", "1", 9_000], clock=None)
    world.watched(1)
    holder.beat(["renew", "2", None], clock=6_000)
    world.watched(1)
    assert world.events == []


@pytest.mark.parametrize("which", [0, 1])
def test_a_repeated_or_older_chunk_changes_nothing(world, which):
    holder = world.holder()
    chunks = [holder.chunk(run(deadline=5), report("warning", "w")), holder.chunk(["close", "1"])]
    for chunk in chunks:
        holder.send(chunk)
    before = world.dump()
    assert holder.send(chunks[which])[0] == b"ok"
    assert world.dump() == before


def test_after_a_gap_nothing_is_applied_and_a_replacement_is_asked_for(world):
    holder = world.holder()
    holder.beat(run(deadline=5_000))
    holder.chunk(["renew", "1", 9_000])
    before = world.dump()
    assert holder.beat(clock=6_000)[:4] == [b"resend", 1, [b"1"], []]
    assert world.dump() == before


def test_a_holder_that_redis_does_not_know_must_say_hello(world):
    assert world.holder().beat(run(), number=9, after=8)[:2] == [b"resend", 0]
    assert world.key_names() == []


def test_an_unknown_item_or_field_is_skipped(world):
    holder = world.holder()
    holder.beat(["novel", {"a": 1}], [*run(deadline=0, novel=1), "more"], novel=True)
    world.watched()
    assert world.story() == ["deadlock_detected"]


def test_nothing_is_kept_about_a_run_that_was_never_filed(world):
    world.holder().beat(["renew", "9", 0], ["waits", "9", "{}"])
    assert world.key_names() == [b"heard", b"holder:web1"]


def test_a_chunks_items_apply_in_order_though_they_are_written_together(world):
    world.holder().beat(
        *(run(1, 10, id="closed"), ["close", "1"], ["renew", "1", 20]),
        *(run(2, 10, id="before"), ["waits", "2", "{}"], ["close", "2"], run(2, 30, id="after")),
        *(run(3, 10, id="renewed"), ["renew", "3", None], ["renew", "3", 2**53]),
        *(run(4, 10, id="waits"), ["waits", "4", "{}"], ["renew", "4", None]),
    )
    entries = world.redis.zrange(world.keys("sessions"), 0, -1)
    assert [entry.partition(b"\xff")[0] for entry in entries] == [b"after", b"renewed", b"waits"]
    leases = world.redis.zrange(world.keys("leases", "web1"), 0, -1, withscores=True)
    assert leases == [(b"2", 30), (b"3", 2**53)]
    assert world.redis.hkeys(world.keys("waits")) == [b"web1-4"]


def test_a_chunk_can_decline_the_inbox(world):
    holder = world.holder()
    holder.beat(run(deadline=0))
    world.watched()
    assert holder.beat(inbox=False)[2] == []
    assert len(holder.beat()[2]) == 2


BAD_ITEMS = [
    ["run", "2", "soon", "{}"],
    ["run", "2", 1.5, "{}"],
    ["run", "2", float("nan"), "{}"],
    ["run", "2", 5, {"id": "not text"}],
    ["run", 2, 5, "{}"],
    ["run", "a-b", 5, "{}"],
    ["renew", "1"],
    ["waits", "1", 5],
    ["close"],
    ["ended", "x" * 257],
    ["ack", None],
    ["report", "{}", "id"],
    ["report", "{}", "../id", "{}"],
    [],
    "run",
]
BAD_FIELDS = [
    {"v": 2},
    {"holder": "a:b"},
    {"holder": "é"},
    {"number": "2"},
    {"number": 1},
    {"after": None},
    {"clock": "now"},
    {"hello": {}},
    {"hello": {"leaseMs": -1}},
    {"hello": {"leaseMs": 1, "host": "x" * 5_000}},
    {"items": {"run": 1}},
    {"items": [["close", "1"]] * 1_001},
]


@pytest.mark.parametrize(
    "fields", [*BAD_FIELDS, *({"items": [["close", "1"], item]} for item in BAD_ITEMS)]
)
def test_a_malformed_chunk_is_refused_whole_and_says_why(world, fields):
    holder = world.holder()
    holder.beat(run())
    before = world.dump()
    with pytest.raises(redis.ResponseError, match=r"BADCHUNK nothing was applied: \S+"):
        holder.send(holder.chunk(["close", "1"]) | fields)
    assert world.dump() == before


@pytest.mark.parametrize("text", ["", "{", "[]", "7", "null", b"\xff"])
def test_what_is_no_chunk_at_all_is_refused(world, text):
    with pytest.raises(redis.ResponseError, match="BADCHUNK"):
        world.run(BEAT, text)


def test_a_chunk_that_failed_half_way_does_not_count_as_applied(world):
    holder = world.holder()
    holder.beat(run(deadline=5_000))
    world.redis.set(world.keys("ended"), "in the way")
    chunk = holder.chunk(["ended", "other"], ["renew", "1", 9_000], clock=6_000)
    with pytest.raises(redis.ResponseError):
        holder.send(chunk)
    assert holder.send(chunk)[0] == b"resend"


def test_a_busy_session_is_never_judged_whatever_becomes_of_the_beats(world):
    process = world.process(lease=60)
    work = process.open("busy", idle=0.2, is_busy=True)
    for process.link in (connected, cut_off, connected, lose_reply, connected):
        world.watched(2)
    assert world.events == []
    assert work.is_open


def test_a_beat_of_many_chunks_that_is_cut_short_judges_nobody(world):
    process = world.process(lease=60)
    for number in range(600):
        process.open(f"s{number}", idle=0.5, is_busy=True)
    world.watched()
    calls = iter(range(10**6))
    process.link = lambda call: cut_off(call) if next(calls) % 2 else call()
    world.watched(2, step_ms=100)
    assert world.redis.zcard(world.keys("sessions")) == 600
    assert world.events == []


def test_a_replacement_adds_what_redis_lacks_and_removes_what_has_closed(world):
    process = world.process(lease=1)
    process.open("stays", idle=0.3, is_busy=True)
    closes = process.open("closes", idle=0.3, is_busy=True)
    world.watched(0.5)
    dump = world.dump()
    closes.leave()
    process.open("opens", idle=0.3, is_busy=True)
    world.watched(1)
    world.restart_redis(dump)
    world.watched(2)
    entries = world.redis.zrange(world.keys("sessions"), 0, -1)
    assert [entry.partition(b"\xff")[0] for entry in entries] == [b"opens", b"stays"]
    assert world.story() == ["history_lost"]
