"""The daemon as a process: how it starts, serves several namespaces, and stops."""

import os
import signal
import sys
from contextlib import closing

import pytest

from agents_sdk.wire.keys import Keys
from support.alerts import Alerts
from support.servers import Process
from support.stack import COMMAND
from support.waiting import PATIENCE, wait_for


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_resigns_the_lead_and_says_offline(service, number):
    daemon, stack = service.start(), service.stack
    assert stack.client.hget(stack.keys.meta, "leader")
    daemon.popen.send_signal(number)
    assert daemon.popen.wait(PATIENCE) == 0
    assert stack.client.hget(stack.keys.meta, "leader") is None
    wait_for(lambda: stack.alerts.state == "offline")
    assert service.logged()[-1]["event"] == "stopped"
    assert {each["level"] for each in service.logged()} == {"info"}


def test_it_keeps_pinging_and_stops_cleanly_with_both_servers_paused(private_service):
    service = private_service
    daemon = service.start()
    service.stack.redis.pause()
    service.stack.broker.pause()
    service.wait("redis_unavailable")
    service.wait_for_pings(1)
    assert daemon.terminate() == 0
    assert service.logged()[-1]["event"] == "stopped"


def test_it_starts_without_its_servers_says_so_once_and_finds_them_later(private_service):
    service, stack = private_service, private_service.stack
    stack.redis.kill()
    stack.broker.kill()
    secret = {"SESSION_WATCHDOG_MQTT_URL": stack.broker.url.replace("//", "//me:hunter2@")}
    stack.watch_clock = lambda: 0  # It is asked before a start, and Redis cannot say.
    daemon = service.start(env=secret, wait=False)
    service.wait_for_pings(10)
    assert service.heard()[0].startswith("READY=1")
    (complaint,) = service.logged("redis_unavailable")
    assert f"{stack.redis.port}" in complaint["error"] and "--redis" in complaint["error"]

    stack.redis.start()
    service.wait("leading")
    service.wait("broker_unavailable")
    service.wait_for_pings(10)
    (complaint,) = service.logged("broker_unavailable")
    assert f"{stack.broker.port}" in str(complaint) and "--mqtt" in str(complaint)

    stack.broker.start()
    wait_for(lambda: stack.alerts.state == "online", lambda: daemon.log)
    assert "hunter2" not in daemon.log


def test_one_daemon_serves_as_many_namespaces_as_it_accepts(service):
    stack = service.stack
    names = [stack.namespace, *(f"{stack.namespace} #{n}/é" for n in range(63))]
    service.start("", *(f"--namespace={name}" for name in names))
    service.wait("leading", count=len(names))
    with closing(Alerts(stack.broker.port, names[-1])) as alerts:
        source = "with Watchdog().session('job', idle=0.2): time.sleep(600)"
        stack.agent(source, env={"SESSION_WATCHDOG_NAMESPACE": names[-1]})
        alerts.wait("session_aborted")
    assert stack.alerts.events == []
    assert service.daemon.terminate() == 0
    assert not any(stack.client.hget(Keys(name).meta, "leader") for name in names)
    assert not service.logged("redis_unavailable")


def test_a_part_that_raises_is_logged_and_stops_the_daemon(service):
    stack = service.stack
    script = """if True:
        import asyncio
        from session_watchdog.cli import main
        from session_watchdog.daemon.exporter import Exporter

        async def step(self):
            if self._scanner.leadership.term:
                raise KeyError("redis://me:hunter2@somewhere")

        Exporter.step = step
        main(["serve"])
    """
    with Process(stack.folder, "daemon").spawn([sys.executable, "-c", script], stack.env) as daemon:
        service.daemon = daemon
        assert daemon.popen.wait(PATIENCE) == 1
    (failure,) = service.logged("part_failed")
    assert failure["part"] == f"exporter:{stack.namespace}"
    assert "Traceback" in failure["exception"] and "KeyError" in failure["exception"]
    assert "hunter2" not in daemon.log
    assert stack.client.hget(stack.keys.meta, "leader") is None


def test_a_hang_up_without_a_settings_file_says_so_and_carries_on(service):
    service.start(env={"SESSION_WATCHDOG_CONFIG": ""})
    assert "--config" in service.reload("", outcome="reload_refused")["error"]
    service.wait_for_pings(2)


def test_on_a_terminal_the_log_is_text_and_closing_it_stops_the_daemon(idle_stack):
    stack, (ours, theirs) = idle_stack, os.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def has_started():
        try:
            shown.extend(os.read(ours, 4096))
        except BlockingIOError:
            return b"leading" in shown

    command = [*COMMAND, "serve", "--namespace", f"{stack.namespace}\x1b[2J"]
    with Process(stack.folder, "daemon") as daemon:
        daemon.spawn(command, stack.env | {"NO_COLOR": "1"}, stderr=theirs)
        wait_for(has_started, lambda: shown)
        assert b" info    started redis=redis://" in shown
        assert b"\\x1b[2J" in shown and b"\x1b" not in shown
        os.close(theirs)
        os.close(ours)
        daemon.popen.send_signal(signal.SIGHUP)
        assert daemon.popen.wait(PATIENCE) == 0
