"""A Redis with a small `maxmemory` and `noeviction`. The test plays the broker."""

import json
from contextlib import suppress

import pytest
import redis

from agents_sdk._keeper.beating.uploads import Uploads
from agents_sdk.wire.scripts import UPLOAD, Script
from session_watchdog.daemon.trimmer import Trimmer
from session_watchdog.store.notify_state import save_state
from support.servers import RedisServer
from support.world import World, finish
from support.world_agents import report, run

MEGABYTE = 1 << 20
SNAPSHOT = json.dumps({"notes": "x" * 100_000})
LABELS = {f"label{number}": "x" * 200 for number in range(10)}


class Small:
    def __init__(self, world):
        self.world, self.client, self.holder = world, world.redis, world.holder(lease=1)
        self.broker_is_up = True
        self.delivered = {}
        self.uploads = Uploads(self.holder.id)
        self.holder.beat(run())

    def start_daemon(self):
        self.daemon = self.world.daemon()
        self.trimmer = Trimmer(self.daemon.scanner, self.world.clock(0))

    def limit(self, spare):
        self.client.config_set("maxmemory", self.client.info("memory")["used_memory"] + spare)

    def round(self):
        self.world.now_ms += 200
        for daemon in self.world.daemons:
            with suppress(redis.exceptions.OutOfMemoryError):
                daemon.step()
        while self.daemon.exports and self.world.loop.run_until_complete(
            self.daemon.exporter.step()
        ):
            pass
        if self.broker_is_up and self.daemon.term:
            after = f"{max(self.delivered, default=0) + 1}-0"
            for _, fields in self.client.xrange(self.world.keys("events"), after):
                event = json.loads(fields[b"event"])
                self.delivered[event["seq"]] = event
            finish(self.daemon.term.mark_sent(max(self.delivered, default=0)))
        while not finish(self.trimmer.step()):
            pass

    def upload(self):
        while call := self.uploads.next_call(1 << 16):
            done, held, must_wait = self.world.run(UPLOAD, *call)
            self.uploads.hear(done, held)
            if must_wait:
                return

    def queue(self, ids):
        for id in ids:
            self.uploads.add(json.loads(report("snapshot", id)[1]), id, SNAPSHOT)

    def abort(self, ids):
        self.holder.beat(
            *(report("aborted", id, session={"id": id, "labels": LABELS}) for id in ids)
        )

    def count(self, type):
        return sum(each["type"] == type for each in self.delivered.values())

    def is_watching(self):
        self.holder.beat(run(2, deadline=0, id="hung"), hello=self.holder.hello)
        self.round()
        return self.world.of("deadlock_detected", sessionId="hung")


@pytest.fixture
def small(tmp_path):
    with (
        RedisServer(tmp_path).start() as server,
        server.client() as client,
        World(client, "small", tmp_path / "snapshots") as world,
    ):
        yield Small(world)


def test_snapshots_wait_for_room_and_only_the_exported_give_way(small):
    small.limit(5 * MEGABYTE)
    small.start_daemon()
    small.daemon.exports = False
    small.queue(f"s{number}" for number in range(200))
    for _ in range(20):
        small.round()
        small.upload()
        small.holder.beat()
    assert 150 < len(small.uploads) < 200
    small.daemon.exports = True
    for _ in range(60):
        small.upload()
        small.holder.beat()
        small.round()
    assert (small.count("snapshot_exported"), len(small.delivered)) == (200, 200)
    assert small.client.hexists(small.world.keys("snapshots"), "s199")
    assert small.is_watching()


@pytest.mark.parametrize("were_exported", [True, False])
def test_a_redis_that_is_full_already_is_freed_with_nothing_lost(small, were_exported):
    """Agents of the release before put their snapshots in their beats, whatever the room."""
    for number in range(60):
        small.holder.beat(report("snapshot", f"s{number}", SNAPSHOT))
    if were_exported:
        small.world.watched()
        small.world.daemons[0].kill()
    small.limit(-MEGABYTE)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        small.client.set("anything", 1)
    small.start_daemon()
    for _ in range(7 if were_exported else 2):
        small.round()
    assert small.is_watching()
    assert small.count("snapshot_exported") == len(list(small.world.folder.iterdir())) == 60
    assert small.count("history_lost") == small.count("snapshot_failed") == 0


def test_delivered_events_and_their_incidents_give_way(small):
    small.limit(4 * MEGABYTE)
    small.start_daemon()
    for batch in range(40):
        small.abort(f"i{batch}x{number}" for number in range(50))
        small.round()
    assert small.count("session_aborted") == len(small.delivered) == 2_000
    assert small.client.exists(small.world.keys("incident", "i39x49"))
    assert small.is_watching()


def test_without_a_broker_watching_goes_on_and_each_dropped_event_is_counted(small):
    small.limit(5 * MEGABYTE)
    small.start_daemon()
    small.broker_is_up = False
    for _ in range(30):
        small.holder.beat()
        small.round()
    for batch in range(120):
        small.abort(f"i{batch}x{number}" for number in range(10))
        small.round()
    assert small.is_watching()
    small.broker_is_up = True
    for _ in range(2):
        small.round()
    (lost,) = small.world.of("history_lost")
    assert f"dropped {1_200 - small.count('session_aborted')} events" in lost["summary"]


def test_a_redis_full_of_something_else_costs_no_event_no_verdict_and_no_takeover(small):
    small.start_daemon()
    small.broker_is_up = False
    small.abort(f"i{number}" for number in range(300))
    small.round()
    standby = small.world.daemon()
    small.client.setrange("other", 10 * MEGABYTE, "x")
    small.limit(-5 * MEGABYTE)
    clock = small.client.hget(small.world.keys.meta, "clock")
    for _ in range(40):
        small.round()
        assert standby.term is None
    assert small.client.hget(small.world.keys.meta, "clock") == clock
    assert small.world.story() == ["session_aborted"] * 300


def test_processes_that_came_and_went_unwatched_give_way(small):
    for number in range(3_000):
        small.world.holder(f"h{number}").beat()
    small.limit(-MEGABYTE // 4)
    small.start_daemon()
    small.round()
    assert small.is_watching()


def test_an_answer_gives_way_only_once_its_agent_has_heard_it(small):
    ask, keys = Script("agents_sdk.wire", "ask.lua"), small.world.keys

    def call(*item):
        small.world.run(ask, json.dumps({"v": 1, "holder": "web1", "about": "{}", "items": [item]}))

    for number in range(300):
        call("file", f"r{number}", None, "1", "{}", json.dumps({"question": "x" * 10_000}))
        small.client.hset(keys("request", f"r{number}"), "outcome", "approved")
        small.client.zadd(keys("requests-settled"), {f"r{number}": number})
        if number != 5:
            call("check", f"r{number}", None)
    small.limit(MEGABYTE)
    small.start_daemon()
    small.round()
    assert small.client.zrange(keys("requests-settled"), 0, 1) == [b"r5", b"r100"]


def test_events_that_the_daemon_has_yet_to_notify_are_kept(small):
    small.limit(3 * MEGABYTE)
    small.start_daemon()
    small.round()
    finish(save_state(small.daemon.term, b"{}", b"me", 10))
    for start in range(0, 800, 200):
        small.holder.beat(*(report("warning", f"w{n}") for n in range(start, start + 200)))
        small.round()
    assert small.world.events[0]["seq"] == 11
    finish(save_state(small.daemon.term, b"{}", b"me", 800))
    small.round()
    assert small.world.events[0]["seq"] > 100
