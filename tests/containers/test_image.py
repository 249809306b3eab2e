"""The image of deploy/Dockerfile, by itself and around an agent."""

import json

import pytest

from containers.runtime import get, output_of
from support.servers import RedisServer
from support.waiting import wait_for

WAITS = """
import signal, sys, time
from agents_sdk import Watchdog
HANDLER
with Watchdog(lease=600).session("ticket-42"):
    time.sleep(600)
"""


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis").start() as server:
        yield server


@pytest.fixture
def daemon(containers, images, redis):
    image, env = images.daemon, {"SESSION_WATCHDOG_REDIS_URL": redis.url}
    env["SESSION_WATCHDOG_MQTT_URL"] = "none"
    volumes = {path: {} for path in image.config["Volumes"]}
    daemon = containers.start(image, image.command(), env, image.config["User"], volumes)
    wait_for(lambda: get("http://127.0.0.1:7379/healthz")[0] == 200, lambda: daemon.log, 90)
    return daemon


def test_it_adds_one_small_folder_to_its_base(images):
    def mebibytes(image):
        return int(output_of("du", "-sm", "--apparent-size", image.files).split()[0])

    assert mebibytes(images.daemon) - mebibytes(images.base) < 100
    assert not (images.daemon.files / "source").exists()
    assert not (images.daemon.files / "opt/session-watchdog/bin/pip").exists()


def test_it_runs_as_no_root_follows_redis_in_its_health_and_stops_on_sigterm(images, daemon, redis):
    kind, *check = images.daemon.config["Healthcheck"]["Test"]
    assert (kind, daemon.execute("id", "-u").stdout) == ("CMD", "10001\n")
    assert daemon.execute(*check).returncode == 0
    doctor = daemon.execute("session-watchdog", "doctor")
    assert doctor.returncode == 0, doctor.stdout
    redis.kill()
    wait_for(lambda: daemon.execute(*check).returncode == 1)
    assert daemon.terminate() == 0


def busy_agent(containers, redis, handler="", under=()):
    agent = containers.agent(WAITS.replace("HANDLER", handler), redis.url, under=under)
    with redis.client() as client:
        sessions = "watchdog:{default}:sessions"
        wait_for(
            lambda: b"ticket-42" in b"".join(client.zrange(sessions, 0, -1)), lambda: agent.log
        )
    return agent


def test_the_probe_sees_the_agents_of_its_own_container_and_of_no_other(containers, redis):
    frozen = busy_agent(containers, redis)
    beside = containers.agent("import time; time.sleep(600)", redis.url)
    assert frozen.execute("session-watchdog", "probe").stdout == "Process 1 (agent): Alive.\n"
    frozen.send("STOP")
    assert frozen.execute("session-watchdog", "probe", "--timeout", "1").returncode == 1
    assert "nothing to check" in beside.execute("session-watchdog", "probe").stdout


@pytest.mark.parametrize(
    ("handler", "under", "status"),
    [
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit())", (), 0),
        ("", ("session-watchdog", "run", "--"), 143),
    ],
)
def test_stopping_an_agent_s_container_is_no_hang(
    containers, daemon, redis, handler, under, status
):
    assert busy_agent(containers, redis, handler, under).terminate() == status

    def logged():
        return [json.loads(line) for line in daemon.log.splitlines(True) if line.endswith("}\n")]

    wait_for(lambda: any(each.get("session") == "ticket-42" for each in logged()))
    assert {each["event"] for each in logged() if each.get("session")} == {"session_stopped"}


def test_process_1_with_no_handler_still_ignores_sigterm(containers, redis):
    agent = busy_agent(containers, redis)
    agent.send("TERM")
    for _ in range(2):
        assert agent.execute("session-watchdog", "probe", "--min-processes", "1").returncode == 0
        agent.execute("sleep", "1")
