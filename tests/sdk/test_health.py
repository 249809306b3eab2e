"""The SDK as a guest: with Redis or the daemon gone, the agent runs on and is told once."""

import signal
import socket
import threading
import time

import pytest

from agents_sdk import SessionAborted, Watchdog
from agents_sdk._keeper import runner
from support.servers import RedisServer
from support.waiting import wait_for


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]


def test_with_a_daemon_all_is_well(stack, caplog):
    wd = stack.watchdog()
    wait_for(lambda: wd.health().watched)
    health = wd.health()
    assert (health.redis, health.daemon, health.problem) == (True, True, None)
    assert warnings(caplog) == []


def test_without_a_daemon_it_says_so_once(make_watchdog, operator, caplog):
    wd = make_watchdog(lease=0.2)
    wait_for(lambda: warnings(caplog))
    (holder,) = operator.client.zrange(operator.keys("heard"), 0, -1)

    def beats():
        return int(operator.client.hget(operator.keys("holder", holder.decode()), "number"))

    seen = beats()
    wait_for(lambda: beats() > seen + 10)
    (message,) = warnings(caplog)
    assert "session-watchdog serve" in message
    assert (wd.health().redis, wd.health().daemon, wd.health().problem) == (True, False, message)


def test_without_redis_the_agent_runs_on_and_is_picked_up_later(tmp_path, caplog):
    with RedisServer(tmp_path, "--requirepass", "hunter2").start() as server:
        server.kill()
        url = server.url.replace("//", "//:hunter2@")
        with Watchdog(url, lease=1) as wd, wd.session("kept") as s:
            wait_for(lambda: warnings(caplog))
            for _ in range(1000):
                with wd.session() as short, short.step("a"):
                    s.touch()
            assert not wd.health().redis
            assert len(warnings(caplog)) == 1
            assert "hunter2" not in caplog.text + wd.health().problem
            server.start()
            wait_for(lambda: wd.health().redis)


def test_a_server_that_never_answers_blocks_nothing():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        wd = Watchdog(f"redis://127.0.0.1:{mute.getsockname()[1]}", lease=1)
        warned = threading.Event()
        with wd.session(warn_after=0.05) as s, s.step("slow"):
            s.on_warning(lambda _: warned.set())
            assert warned.wait(30)
        wd.close()


def test_close_flushes_stops_and_gives_the_signal_back(make_watchdog, operator):
    before = set(threading.enumerate())
    wd = make_watchdog()
    with wd.session("still open"):
        wait_for(lambda: operator.client.zcard(operator.keys("sessions")))
        wd.close()
        assert operator.client.zcard(operator.keys("sessions")) == 0
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL
    with wd.session(timeout=5) as s, s.step("works, unwatched"):
        assert 0 < s.remaining() <= 5
    assert (wd.health().watched, wd.health().sessions) == (False, 0)
    wd.close()


def test_a_multiprocessing_child_leaves_without_looking_silent(stack):
    agent = stack.agent("""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        wd = Watchdog(lease=1)

        def work():
            with wd.session("child") as s, s.step("in the child"):
                os.read(told, 1)

        told = os.dup(0)
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """)
    stack.wait_for_step("in the child")
    agent.tell()
    agent.finish()
    assert stack.live_sessions() == []


def test_a_host_that_mocks_sleep_gets_no_calls_from_the_keeper(wd, operator, monkeypatch):
    monkeypatch.setattr(runner, "_SLICE_SECONDS", 0)  # So that it gives way at every review.
    sleepers, sleep = set(), time.sleep

    def noted(seconds):
        sleepers.add(threading.current_thread().name)
        sleep(seconds)

    monkeypatch.setattr(time, "sleep", noted)
    with pytest.raises(SessionAborted), wd.session("hung") as s:
        operator.abort(s)
        threading.Event().wait(30)
    assert [name for name in sleepers if name.startswith("session-watchdog")] == []


def test_each_cause_of_one_outage_is_logged(tmp_path, caplog):
    with RedisServer(tmp_path, "--maxmemory", "1").start() as server, server.client() as client:
        with Watchdog(server.url, lease=1) as wd:
            wait_for(lambda: warnings(caplog))
            client.execute_command("ACL SETUSER default -evalsha")
            wait_for(lambda: "rights" in wd.health().problem and len(warnings(caplog)) > 1)
        full, forbidden = warnings(caplog)
        assert "maxmemory" in full and "evalsha" in forbidden


def test_a_listener_that_redis_refuses_is_logged(tmp_path, caplog):
    with RedisServer(tmp_path).start() as server, server.client() as client:
        client.execute_command("ACL SETUSER default -blpop")
        with Watchdog(server.url):
            wait_for(lambda: any("blpop" in each for each in warnings(caplog)))
