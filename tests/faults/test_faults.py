"""Each fault strikes real processes while healthy sessions run and real hangs are staged."""

import pytest

from faults.catalogue import CLOCKS, FAULTS
from faults.world import NO_HARM, STEADY, World
from support.waiting import wait_for


@pytest.mark.parametrize("fault", FAULTS)
def test_no_healthy_session_is_harmed_and_no_hang_or_event_is_missed(fault, tmp_path):
    stepped = [CLOCKS[fault]] if fault in CLOCKS else []
    with World(tmp_path, 2, stepped) as world:
        world.start()
        FAULTS[fault](world)
        world.settle()
        assert len(world.hangs) >= 2
        assert world.harm() == NO_HARM


def test_sessions_are_back_with_the_first_beat_that_an_empty_redis_accepts(tmp_path):
    with World(tmp_path, lease=2) as world:
        world.start()
        world.redis.kill()
        world.redis.start()
        client, keys = world.stack.client, world.stack.keys
        # In one script, so that no later beat can come between the two readings.
        look = "return redis.call('KEYS', ARGV[1])[1] and {redis.call('ZRANGE', ARGV[2], 0, -1)}"
        (entries,) = wait_for(lambda: client.eval(look, 0, keys("holder", "*"), keys("sessions")))
        assert STEADY.issubset(each.partition(b"\xff")[0].decode() for each in entries)


def test_the_ledger_notices_harm(tmp_path):
    with World(tmp_path, lease=2) as world:
        world.start()
        assert world.stack.cli("abort", "steady-stream").returncode == 0
        never_released = world.open_an_incident()
        world.agent.pause()
        world.alerts.wait("deadlock_detected", sessionId="steady-thread")
        world.stack.watched_for(0.1)
        unseen = world.alerts.events.pop(0)
        harm = world.harm()
        assert harm["false aborts"] == ["steady-stream"]
        assert harm["missed hangs"] == [never_released]
        assert harm["lost events"] == [unseen["id"]]
        assert "steady-thread" in harm["false silences"]
