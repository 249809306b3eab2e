"""The web server's process: its address, its token, and how it fares when others fail."""

import asyncio
import os
import pty
import re
import select
import socket
import stat
import threading
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from session_watchdog.config.settings import Sources
from session_watchdog.config.values import SettingsError
from session_watchdog.web import endpoint
from session_watchdog.web.access import KEY_SECONDS, Access, TooManyGuesses
from session_watchdog.web.process import WebProcess
from support.dashboard import Client, Dashboard, Foreign, hold
from support.servers import Process, free_port, is_listening
from support.stack import COMMAND
from support.waiting import PATIENCE, until, wait_for


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("8080", "127.0.0.1:8080"),
        (":8080", "127.0.0.1:8080"),
        ("0", "127.0.0.1:0"),
        ("0.0.0.0:80", "0.0.0.0:80"),
        ("[::1]:80", "[::1]:80"),
    ],
)
def test_an_address_means_loopback_unless_it_says_otherwise(written, meant):
    assert str(Sources({"http": written}, {}).load().http) == meant


@pytest.mark.parametrize("written", ["", "localhost", "http://a:1", "::1:80", "a:65536", "a:-1"])
def test_a_wrong_address_is_told_the_form(written):
    with pytest.raises(SettingsError, match=r"--http: .*127\.0\.0\.1:8080"):
        Sources({"http": written}, {}).load()


def test_the_address_and_token_come_from_the_file_or_the_environment(tmp_path):
    (config := tmp_path / "config.toml").write_text('http = 1\nhttp_token = "hunter2"')
    from_file = Sources({"config": str(config)}, {}).load()
    assert (from_file.http.port, from_file.http_token) == (1, "hunter2")
    assert "hunter2" not in repr(from_file)
    variables = {"SESSION_WATCHDOG_HTTP": "2", "SESSION_WATCHDOG_HTTP_TOKEN": "other\n"}
    newer = Sources({"config": str(config)}, variables).load()
    assert (newer.http.port, newer.http_token) == (2, "other")
    assert from_file.needing_restart(newer) == ["http", "http_token"]
    with pytest.raises(SettingsError, match="without spaces") as refusal:
        Sources({}, {"SESSION_WATCHDOG_HTTP_TOKEN": "hunter2 x"}).load()
    assert "hunter2" not in str(refusal.value)


def test_a_key_expires_and_belongs_to_its_token():
    now = [1000]
    access = Access("token", clock=lambda: now[0])
    key = access.sign_in("token")
    assert Access("token", clock=lambda: now[0]).allows(key), "as at a standby"
    assert not Access("another", clock=lambda: now[0]).allows(key)
    assert not access.allows(f"9{key}") and access.sign_in(key) is None, "it cannot be extended"
    now[0] += KEY_SECONDS
    assert not access.allows(key) and access.allows("token")


def test_a_short_token_cannot_be_guessed_at_speed_and_a_long_one_is_never_locked():
    now = [1000]
    short, long = (Access(token, clock=lambda: now[0]) for token in ("hunter2", "x" * 16))
    for access in (short, long):
        for _ in range(5):
            assert not (access.allows("guess") or access.sign_in("guess") or access.allows(""))
    assert long.allows("x" * 16)
    for attempt in (short.allows, short.sign_in):
        with pytest.raises(TooManyGuesses, match="16 characters"):
            attempt("hunter2")
    now[0] += 60
    assert short.allows("hunter2")


def test_a_taken_port_is_named_unless_embedded_may_take_another(monkeypatch):
    variables = {"SESSION_WATCHDOG_HTTP_TOKEN": "x" * 16}
    monkeypatch.setattr(endpoint, "USUAL_PORT", usual := free_port())

    def door(**flags):
        return endpoint.open_endpoint(Sources(flags, variables).load())

    with door(redis="redis://127.0.0.1:1") as apart, door() as first, door() as second:
        ports = [each.listener.getsockname()[1] for each in (apart, first, second)]
        assert ports[1] == usual and len(set(ports)) == 3
        refusal = pytest.raises(endpoint.CannotServe, match=f"{usual} .*in use.*a free port")
        with refusal, door(http=str(usual)):
            pass


def test_embedded_prints_a_link_that_signs_in_once_and_only_on_a_terminal(tmp_path):
    env = {
        "SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{free_port()}",
        "SESSION_WATCHDOG_MQTT_URL": f"mqtt://127.0.0.1:{free_port()}",
        "XDG_STATE_HOME": str(tmp_path),
    }
    ours, theirs = pty.openpty()
    with Process(tmp_path, "daemon") as daemon, open(ours, "rb", buffering=0) as terminal:
        daemon.spawn([*COMMAND, "serve", "--embedded"], env, stderr=theirs)
        os.close(theirs)
        output = ""
        while not (link := re.search(r"http://127\.0\.0\.1:(\d+)/#code=([\w-]+)\x1b", output)):
            assert select.select([terminal], [], [], PATIENCE)[0], output
            output += terminal.read(4096).decode()
        site = Client(int(link[1]))
        site.token = site.send("POST", "/sign-in", {"token": link[2]}, headers={}).json["key"]
        assert site.get("/api/sessions")["sessions"] == []
        assert site.send("POST", "/sign-in", {"token": link[2]}).status == 401
        token_file = tmp_path / "session-watchdog" / f"http-token-{site.port}"
        assert token_file.read_text().strip() not in output
        assert daemon.terminate() == 0
    assert not token_file.exists() and not is_listening(site.port)


def test_a_standby_serves_with_a_token_of_its_own_and_its_server_is_kept_running(idle_stack):
    stack = idle_stack
    leader = stack.start_daemon(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert " session_watchdog.daemon" in leader.log
    assert "aiohttp" not in leader.log and not psutil.Process(leader.pid).children()

    standby = stack.start_daemon(env={"SESSION_WATCHDOG_HTTP": ":0"})
    site = Dashboard(stack, standby)
    token_file = Path(site.said["token_file"])
    site.token = token_file.read_text().strip()
    assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
    assert site.said["listening"] == f"127.0.0.1:{site.port}"
    site.logged("standing_by")
    assert site.get("/healthz")["namespaces"] == {stack.namespace: "standby"}

    (server,) = psutil.Process(standby.pid).children()
    server.kill()
    site.logged("dashboard_failed")
    reasons = hold(stack, stack.watchdog(), "job")
    assert site.send("POST", "/api/sessions/job/abort").status == 200
    assert reasons.get(timeout=PATIENCE) == "operator"
    assert site.token not in standby.log and "code=" not in standby.log

    standby.pause()
    assert site.send("GET", "/healthz").status == 503
    standby.kill()
    wait_for(lambda: not is_listening(site.port), "the server to end with its daemon")


def test_an_abort_that_nobody_took_is_withdrawn_when_the_daemon_stops(idle_stack):
    stack, site = idle_stack, Dashboard.start(idle_stack)
    Foreign(stack, "deaf").file([{"id": "job"}])
    with socket.create_connection(("127.0.0.1", site.port)) as client:
        head = "POST /api/sessions/job/abort HTTP/1.1\r\nHost: x\r\n"
        client.sendall(f"{head}Authorization: Bearer {site.token}\r\n\r\n".encode())
        wait_for(lambda: stack.client.hlen(stack.keys("inbox", "deaf")))
        assert site.daemon.terminate() == 0
    assert not stack.client.exists(stack.keys("inbox", "deaf"))


@asynccontextmanager
async def scraping(metrics):
    """Gives a call that reads /metrics from a web server whose daemon writes them so."""
    settings = Sources({"http": "0"}, {"SESSION_WATCHDOG_HTTP_TOKEN": "x" * 16}).load()
    with endpoint.open_endpoint(settings) as door:
        process = WebProcess(door, settings, SimpleNamespace(metrics=metrics))
        part = asyncio.create_task(process.run())
        send = Client(door.listener.getsockname()[1]).send
        try:
            yield lambda: asyncio.create_task(asyncio.to_thread(send, "GET", "/metrics"))
            assert not part.done(), "a part that ends stops the daemon"
        finally:
            part.cancel()
            await asyncio.wait([part])


async def test_a_scrape_that_fails_does_not_stop_the_daemon():
    async with scraping(Mock(side_effect=[RuntimeError("a bug"), b"whole"])) as scrape:
        assert (await scrape()).status == 500
        assert (await scrape()).text == "whole"


async def test_the_scanners_loop_runs_on_while_the_metrics_are_written():
    began, loop_ran = threading.Event(), threading.Event()

    def metrics():
        began.set()
        return b"beside the loop" if loop_ran.wait(PATIENCE) else b"on the loop"

    async with scraping(metrics) as scrape:
        answer = scrape()
        await until(began.is_set)
        loop_ran.set()
        assert (await answer).text == "beside the loop"
