"""The faults. Each strikes in the middle of one incident, lets a new hang begin, and heals."""

import resource
import shutil
import time
from datetime import datetime
from functools import partial

import pytest
import redis

from faults.world import STEADY
from support.waiting import wait_for

HOUR = 3600


def _paused(world, *processes):
    incident = world.open_an_incident()
    for process in processes:
        process.pause()
    world.work_on(incident)
    world.hold()
    for process in reversed(processes):
        process.resume()


def redis_paused(world):
    _paused(world, world.redis)


def _redis_replaced(world, bring_back):
    incident, known = world.open_an_incident(), _epochs_begun(world)
    world.redis.kill()
    world.work_on(incident)
    world.hold()
    assert not world.agent_state()["watched"]
    bring_back()
    wait_for(lambda: _epochs_begun(world) - known, "history_lost")


def _epochs_begun(world):
    return {each["epoch"] for each in world.alerts.of("history_lost")}


def redis_restarted_empty(world):
    (world.redis.folder / "dump.rdb").unlink(missing_ok=True)
    _redis_replaced(world, world.redis.start)


def redis_restarted_from_an_old_dump(world):
    """The dump holds an open incident, and sessions that have ended since."""
    earlier = world.open_an_incident()
    world.stack.client.save()
    world.release(earlier)
    world.wait_until_freed(earlier)
    _redis_replaced(world, world.redis.start)


def redis_failed_over(world):
    """As a managed service does it: the address stays, and the replica lacks the last writes."""
    replica = world.new_redis()
    with replica.client() as client:
        # Not as a flag, or it would be a replica again after a later restart.
        client.replicaof("127.0.0.1", world.redis.port)
        wait_for(lambda: "sync: Finished with success" in replica.log, lambda: replica.log)
        client.replicaof("NO", "ONE")
    _redis_replaced(world, lambda: world.switch_to(replica))


def redis_out_of_memory(world):
    incident, client = world.open_an_incident(), world.stack.client
    client.config_set("maxmemory", 1)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        client.set("anything", 1)
    world.work_on(incident)
    world.hold()
    wait_for(lambda: world.alerts.state == "degraded", "the status to be degraded")
    client.config_set("maxmemory", 0)


def script_cache_flushed(world):
    incident = world.open_an_incident()
    world.stack.client.script_flush()
    name = world.work_on(incident)

    def is_freed():
        world.stack.client.script_flush()
        return world.alerts.of("session_aborted", sessionId=name)

    wait_for(is_freed, "the abort")


def replies_lost(world):
    """To the daemon's verdict, and to the beat that reports an abort."""
    incident = world.open_an_incident()
    world.daemon_link.lose_reply_to = b"deadlock_detected"
    world.agent_link.lose_reply_to = b'\\"aborted\\"'
    world.wait_until_freed(world.work_on(incident))
    assert world.daemon_link.lose_reply_to is None
    assert world.agent_link.lose_reply_to is None


def connections_killed(world):
    world.work_on(world.open_an_incident())
    for _ in range(5):
        world.stack.client.client_kill_filter(_type="normal", skipme=True)
        time.sleep(0.1)
        world.agent_link.break_connections()
        world.daemon_link.break_connections()
        time.sleep(0.1)


def slow_link(world):
    incident = world.open_an_incident()
    world.agent_link.round_trip = world.daemon_link.round_trip = 0.3
    world.wait_until_freed(world.work_on(incident))
    world.stack.watched_for(world.lease / 2)
    world.agent_link.round_trip = world.daemon_link.round_trip = 0


def _clock_stepped(part, world):
    for offset in (HOUR, 0):
        incident = world.open_an_incident()
        world.clocks[part].set(offset)
        world.wait_until_freed(name := world.work_on(incident))
        verdict = world.alerts.wait("deadlock_detected", sessionId=name)
        readings = {
            "agent": world.agent_state()["time"],
            "redis": world.stack.client.time()[0],
            "daemon": datetime.fromisoformat(verdict["time"]).timestamp(),
        }
        assert round((readings[part] - time.time()) / HOUR) * HOUR == offset
        world.stack.watched_for(world.lease / 2)


def daemon_paused(world):
    _paused(world, world.daemon)


def daemon_killed(world):
    incident = world.open_an_incident()
    world.daemon.kill()
    world.work_on(incident)
    world.hold()
    world.daemon = world.new_daemon()


def leader_killed_beside_a_standby(world):
    standby, incident = world.new_standby(), world.open_an_incident()
    # It dies knowing nothing of the verdict that it has just written.
    world.daemon_link.lose_reply_to = b"deadlock_detected"
    world.work_on(incident)
    wait_for(lambda: world.daemon_link.lose_reply_to is None, "the verdict")
    world.daemon.kill()
    world.daemon = standby
    world.release(world.hang())


def leader_paused_beside_a_standby(world):
    standby, incident = world.new_standby(), world.open_an_incident()
    former, world.daemon = world.daemon, standby
    former.pause()
    world.wait_until_freed(world.work_on(incident))
    former.resume()
    world.release(name := world.hang())
    world.wait_until_freed(name)
    assert former.terminate() == 0


def broker_down(world, seconds=None):
    incident = world.open_an_incident()
    world.broker_link.refuses = True
    world.broker.kill()
    name = world.work_on(incident)
    time.sleep(seconds or world.outage)
    wait_for(
        lambda: name in [each["session"] for each in world.agent.said("aborted")],
        "an abort without the broker",
    )
    # A plain subscriber misses what is published before it is back, so it goes first.
    world.broker.start()
    world.wait_for_the_subscriber()
    world.broker_link.refuses = False


def _agent_away(world, leave, come_back):
    incident, earlier = world.open_an_incident(), world.silences()
    leave()
    world.work_on(incident)
    wait_for(
        lambda: STEADY.issubset(each["sessionId"] for each in world.silences()[len(earlier) :]),
        "process_silent",
    )
    come_back()
    world.wait_until_freed(incident)
    world.accept_silences(earlier)


def agent_paused(world):
    _agent_away(world, world.agent.pause, world.agent.resume)


def agent_cut_off(world):
    cut = partial(setattr, world.agent_link, "is_cut")
    _agent_away(world, partial(cut, True), partial(cut, False))


def laptop_sleep(world):
    """In the worst order: the agent stops first and wakes last."""
    _paused(world, world.agent, world.redis, world.daemon)


def _without_snapshot_files(world, incident):
    world.wait_until_freed(name := world.work_on(incident))
    failure = world.alerts.wait("snapshot_failed", sessionId=name)
    assert str(world.stack.snapshot_dir) in failure["summary"]


def snapshot_folder_unwritable(world):
    """A file stands in its place, since permissions do not stop root."""
    incident, folder = world.open_an_incident(), world.stack.snapshot_dir
    shutil.rmtree(folder)
    folder.touch()
    _without_snapshot_files(world, incident)
    folder.unlink()
    world.release(world.open_an_incident())


def disk_full(world):
    """No file of the daemon's can grow, not even its log."""
    incident = world.open_an_incident()
    soft, hard = resource.prlimit(world.daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(world.daemon.pid, resource.RLIMIT_FSIZE, (0, hard))
    _without_snapshot_files(world, incident)
    assert not list(world.stack.snapshot_dir.glob(".*"))
    resource.prlimit(world.daemon.pid, resource.RLIMIT_FSIZE, (soft, hard))
    world.release(world.open_an_incident())


CLOCKS = {f"{part}_clock_stepped": part for part in ("agent", "redis", "daemon")}
FAULTS = {
    fault.__name__: fault
    for fault in (
        redis_paused,
        redis_restarted_empty,
        redis_restarted_from_an_old_dump,
        redis_failed_over,
        redis_out_of_memory,
        script_cache_flushed,
        replies_lost,
        connections_killed,
        slow_link,
        daemon_paused,
        daemon_killed,
        leader_killed_beside_a_standby,
        leader_paused_beside_a_standby,
        broker_down,
        agent_paused,
        agent_cut_off,
        laptop_sleep,
        snapshot_folder_unwritable,
        disk_full,
    )
} | {name: partial(_clock_stepped, part) for name, part in CLOCKS.items()}
