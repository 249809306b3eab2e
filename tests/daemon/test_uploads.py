"""Snapshots go to Redis in pieces, apart from the beats."""

import json
from pathlib import Path

import pytest
import redis

from agents_sdk._keeper.beating import outbox
from agents_sdk._keeper.beating.uploads import Uploads
from agents_sdk.wire.scripts import UPLOAD
from support.world_agents import report

SNAPSHOT = json.dumps({"notes": "é" * 50}, ensure_ascii=False)


@pytest.fixture
def uploads(world):
    world.holder().beat()
    uploads = Uploads("web1")
    for id in "ab":
        uploads.add(json.loads(report("snapshot", id)[1]), id, SNAPSHOT)
    return uploads


def send(world, uploads):
    call = uploads.next_call(31)
    uploads.hear(*world.run(UPLOAD, *call)[:2])
    return call


def exported(world):
    world.watched()
    return [Path(each["snapshotPath"]).read_text() for each in world.of("snapshot_exported")]


def test_pieces_that_come_again_or_late_change_nothing(world, uploads):
    calls = []
    while uploads:
        calls.append(send(world, uploads))
        for call in calls:
            world.run(UPLOAD, *call)
    assert world.redis.xlen(world.keys("reports")) == 2
    assert exported(world) == [SNAPSHOT] * 2
    assert not [
        each for each in world.redis.hkeys(world.keys("holder", "web1")) if b"piece" in each
    ]


def test_an_upload_starts_again_when_redis_has_forgotten(world, uploads):
    send(world, uploads)
    world.restart_redis()
    send(world, uploads)
    assert world.key_names() == []
    world.holder().beat()
    while uploads:
        send(world, uploads)
    assert exported(world) == [SNAPSHOT] * 2


def test_the_pieces_of_a_dead_process_go_with_it(world, uploads):
    send(world, uploads)
    world.watched(16, step_ms=200)
    assert world.leaked_keys() == []


@pytest.mark.parametrize(
    "call",
    [
        [],
        [2, "web1"],
        [1, "no token"],
        [1, "web1", "a", 2, 0, "{}"],
        [1, "web1", "a", 2, 1, "{}", "{}"],
        [1, "web1", "a", "nan", 0, "{}", "{}"],
        [1, "web1", "a", 2, 0, "{}", "{}", "../b", 2, 0, "{}", "{}"],
    ],
)
def test_a_malformed_call_changes_nothing(world, uploads, call):
    before = world.dump()
    with pytest.raises(redis.ResponseError, match="BADCHUNK"):
        world.run(UPLOAD, *call)
    assert world.dump() == before


def test_a_snapshot_waits_for_the_report_that_opens_its_incident():
    box = outbox.Outbox("web1", {})
    box.upload({}, "a", "{}")
    box.report({"kind": "opened", "incident": "a"})
    box.beat(0)
    assert box.uploads.next_call(100) is None
    box.delivered()
    assert box.uploads.next_call(100)


def test_a_beat_of_long_records_is_cut_by_size_and_only_its_last_chunk_vouches():
    box = outbox.Outbox("web1", {})
    for number in range(100):
        box.file(number, 1, "x" * 8_000)
    box.beat(0)
    chunks = [json.loads(each.text) for each in box.chunks]
    assert max(len(each.text) for each in box.chunks) <= outbox.CHUNK_CHARACTERS_MAX
    assert sum(len(each["items"]) for each in chunks) == 100
    assert [each for each in chunks if "clock" in each] == chunks[-1:]
