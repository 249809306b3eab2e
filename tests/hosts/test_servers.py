"""The middleware under real servers. Each test runs its cases at once, as a server meets them."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from support.servers import free_port, is_listening
from support.waiting import PATIENCE, wait_for

IDLE = 2
BIG_BYTES = 8 << 20
TICKS = "".join(f"data: {number}\n\n" for number in range(10))
LAST_CHUNK = b"\r\n0\r\n\r\n"
UVICORN = "-m uvicorn --port {port} --no-access-log"
GUNICORN = "-m gunicorn --bind 127.0.0.1:{port} --timeout 120 --no-control-socket"
SERVERS = {
    "fastapi": f"{UVICORN} --loop asyncio asgi_app:app",
    "fastapi in layers": f"{UVICORN} --loop uvloop asgi_app:app",
    "flask on threads": f"{GUNICORN} --preload --threads 24 flask_app:app",
    "flask on gevent": f"{GUNICORN} --worker-class gevent flask_app:app",
    "flask on one thread": f"{GUNICORN} --preload flask_app:app",
    "django": f"{GUNICORN} --threads 16 django_app:app",
    "django on asgi": f"{UVICORN} django_app:asgi_app",
}
CONCURRENT = ["fastapi", "fastapi in layers", "flask on threads", "flask on gevent"]


class Site:
    def __init__(self, stack, host, port, stuck_line):
        self.alerts, self.host, self.port, self.stuck_line = stack.alerts, host, port, stuck_line
        self.http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)
        )
        self._stack = stack
        self._expected = {}

    def get(self, path, id):
        return self.http.get(path, headers={"X-Request-ID": id, "X-Api-Key": "sesame"})

    def ask(self, path, id, method="GET", version="1.1", headers=""):
        """Returns a connection with a small buffer, for the test to pace."""
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", self.port))
        head = f"Host: 127.0.0.1\r\nConnection: close\r\nX-Request-ID: {id}\r\n{headers}"
        client.sendall(f"{method} {path} HTTP/{version}\r\n{head}\r\n".encode())
        return client

    def aborted(self, id, is_alone=True):
        event = self.alerts.wait("session_aborted", sessionId=id)
        types = ["deadlock_detected", "session_aborted"]
        self._expected[id] = types if is_alone else self.alerts.types(sessionId=id)
        return event

    def saved(self, id):
        self._expected[id] = ["deadlock_detected", "step_recovered"]
        self.alerts.wait("step_recovered", sessionId=id)

    def run(self, *cases):
        """At once. Only the sessions whose aborts they expect may have any event."""
        with ThreadPoolExecutor(len(cases)) as pool:
            for each in [pool.submit(case, self) for case in cases]:
                each.result()
        self._stack.watched_for(0.2)
        ids = {each["sessionId"] for each in self.alerts.events}
        assert {id: self.alerts.types(sessionId=id) for id in ids} == self._expected
        assert "Please report it" not in self.host.log


@pytest.fixture
def serve(stack, start, stuck_line):
    def start_server(name):
        port, file = free_port(), stack.folder / "big"
        file.write_bytes(bytes(BIG_BYTES))
        layers = "yes" if name.endswith("layers") else ""
        host = start(*SERVERS[name].format(port=port).split(), FILE=str(file), LAYERS=layers)
        wait_for(lambda: is_listening(port), lambda: host.log, 2 * PATIENCE)
        site = Site(stack, host, port, stuck_line)
        assert site.get("/health", "unwatched").json() == {"id": None}
        return site

    return start_server


def a_blocked_endpoint_gets_504(site):
    response = site.get("/api/blocks/mine?token=hush", "blocked")
    event = site.aborted("blocked")
    assert response.status_code == 504
    assert response.json() == {"reason": "no_progress", "incident": event["incidentId"]}
    assert response.headers["x-watchdog-incident"] == event["incidentId"]
    assert site.host.said("freed", id="blocked")
    assert event["stuckAt"] == site.stuck_line
    assert event["labels"].pop("route") in ("/api/blocks/{name}", "/api/blocks/<name>")
    assert event["labels"] == {"method": "GET", "team": "a"}
    with open(site.alerts.wait("snapshot_exported", sessionId="blocked")["snapshotPath"]) as file:
        told = json.dumps(site.alerts.events) + file.read()
    assert not [word for word in ("hush", "sesame", "/mine") if word in told]


def a_stalled_step_is_stopped_alone(site):
    assert site.get("/recovers/survives_a_stall", "saved").json() == {"stalled": "tool"}
    site.saved("saved")


def a_stall_that_nothing_handles_gets_504(site):
    response = site.get("/recovers/stalls_in_step", "lost")
    assert response.status_code == 504
    assert response.json()["incident"] == site.aborted("lost", is_alone=False)["incidentId"]


def whole(path):
    def case(site):
        assert site.get(path, path).text == TICKS

    return case


def broken(path):
    def case(site):
        with pytest.raises(httpx.RemoteProtocolError):
            site.get(path, path)
        assert site.aborted(path)["reason"] == "no_progress"

    return case


def a_slow_upload_is_progress(site):
    with site.ask("/upload", "upload", "POST", headers="Content-Length: 20\r\n") as client:
        for _ in range(20):
            time.sleep(0.2)
            client.sendall(b"x")
        assert b'"size":20' in client.makefile("rb").read().replace(b" ", b"")


def a_stopped_upload_is_aborted(site):
    with site.ask("/upload", "no-upload", "POST", headers="Content-Length: 20\r\n") as client:
        client.sendall(b"x")
        site.aborted("no-upload")


def read_slowly(path):
    def case(site):
        with site.ask(path, f"slow{path}") as client:
            size = 0
            for _ in range(40 * IDLE):
                size += len(client.recv(4096))
                time.sleep(0.05)
            assert size + len(client.makefile("rb").read()) > BIG_BYTES

    return case


def a_reader_that_stops_is_cut_off(site):
    with site.ask("/streams/endless", "stops") as client:
        assert site.aborted("stops")["stagnantStep"] == "sending to the client"
        site.host.wait("closed", id="stops")
        assert not client.makefile("rb").read().endswith(LAST_CHUNK)


def a_long_poll_has_its_own_limit(site):
    assert site.get("/polls/7", "poll").status_code == 200


def work_after_the_response_has_its_own_limit(site):
    with site.ask("/background/after_the_response", "after"), site.ask("/background/block", "late"):
        site.host.wait("done", id="after")
        assert site.aborted("late")["stuckAt"] == site.stuck_line
        assert site.host.said("freed", id="late")


def the_work_of_a_client_that_left_is_still_freed(site):
    with site.ask("/streams/hangs_later", "left") as client:
        received = b""
        while b"hello" not in received:
            received += client.recv(4096)
    site.aborted("left")
    assert site.host.said("freed")


@pytest.mark.parametrize("server", CONCURRENT)
def test_exactly_the_stuck_requests_are_aborted(serve, server):
    site = serve(server)
    site.run(
        a_blocked_endpoint_gets_504,
        a_stalled_step_is_stopped_alone,
        a_stall_that_nothing_handles_gets_504,
        whole("/streams/ticks"),
        whole("/streams/ticks?gzip=1"),
        whole("/streams/ticks_in_step"),
        broken("/streams/pings"),
        broken("/streams/pings?gzip=1"),
        broken("/streams/hangs_later"),
        broken("/streams/swallows_the_abort"),
        a_slow_upload_is_progress,
        a_stopped_upload_is_aborted,
        read_slowly("/streams/big"),
        read_slowly("/file"),
        a_long_poll_has_its_own_limit,
        work_after_the_response_has_its_own_limit,
        the_work_of_a_client_that_left_is_still_freed,
    )
    assert site.get("/id", "next").json() == {"id": "next"}


@pytest.mark.parametrize("server", ["flask on one thread", "flask on threads", "flask on gevent"])
def test_gunicorn_s_worker_survives_each_abort(serve, server):
    def a_stream_that_never_began_gets_504(site):
        response = site.get("/streams/hangs_first", "first")
        assert response.status_code == 504
        assert response.json()["incident"] == site.aborted("first")["incidentId"]

    def a_stream_without_chunks_is_reset(site):
        with site.ask("/streams/hangs_later", "old", version="1.0") as client:
            site.aborted("old")
            with pytest.raises(ConnectionResetError):
                client.makefile("rb").read()

    site = serve(server)
    cases = [a_stream_that_never_began_gets_504, a_stream_without_chunks_is_reset]
    cases.append(a_reader_that_stops_is_cut_off)
    if server == "flask on one thread":
        cases.append(a_blocked_endpoint_gets_504)
    site.run(*cases)
    assert site.get("/id", "next").json() == {"id": "next"}
    assert site.host.log.count("Booting worker") == 1


@pytest.mark.parametrize("server", ["django", "django on asgi"])
def test_django(serve, server):
    def an_async_view_gets_504(site):
        assert site.get("/awaits", "awaits").status_code == 504
        assert site.aborted("awaits")["labels"]["route"] == "/awaits"
        assert site.host.said("cancelled")

    cases = [a_blocked_endpoint_gets_504, an_async_view_gets_504, a_slow_upload_is_progress]
    cases += a_stalled_step_is_stopped_alone, a_stall_that_nothing_handles_gets_504
    # Under ASGI, Django reads a plain generator to its end before it sends any of it.
    streams = [whole("/streams/ticks"), broken("/streams/pings")] if server == "django" else []
    serve(server).run(*cases, *streams)


def test_websockets_and_the_rest_of_fastapi(serve):
    def talk(site, path, id):
        url = f"ws://127.0.0.1:{site.port}{path}"
        return connect(url, additional_headers={"X-Request-ID": id}, proxy=None)

    def waits_then_hangs(path, reason):
        def case(site):
            with talk(site, path, path) as client:
                with suppress(TimeoutError):
                    client.recv(2 * IDLE)
                client.send("hello")
                assert client.recv(PATIENCE) == "hello"
                client.send("hang")
                with pytest.raises(ConnectionClosedError) as closed:
                    client.recv(PATIENCE)
            event = site.aborted(path)
            assert (event["reason"], event["stuckAt"]) == (reason, site.stuck_line)
            assert event["labels"] == {"route": path, "method": "WEBSOCKET", "team": "a"}
            assert closed.value.rcvd.code == 1011
            assert event["incidentId"] in closed.value.rcvd.reason

        return case

    def a_hung_handshake_gets_504(site):
        with pytest.raises(InvalidStatus, match="504"), talk(site, "/socket?undecided", "shake"):
            pass
        site.aborted("shake")

    def a_mount_is_part_of_the_route(site):
        assert site.get("/mounted/blocks/mine", "mounted").status_code == 504
        assert site.aborted("mounted")["labels"]["route"] == "/mounted/blocks/{name}"

    def an_inner_session_s_abort_gives_504(site):
        response = site.get("/inner", "outer")
        event = site.aborted("inner")
        assert (response.status_code, response.json()["incident"]) == (504, event["incidentId"])
        assert event["labels"]["route"] == "/inner"

    def a_reader_that_stops_starves_nobody(site):
        with site.ask(f"/slot/{10**9}", "holds"):
            site.aborted("holds")
            assert len(site.get("/slot/2", "next").content) == 2 * 65536

    def a_connection_outlives_the_abort_of_its_last_request(site):
        with httpx.Client(base_url=site.http.base_url, timeout=PATIENCE, trust_env=False) as http:
            http.post("/upload", content=bytes(1 << 20))
            http.get("/background/block", headers={"X-Request-ID": "earlier"})
            for _ in range(2):
                assert http.get("/streams/ticks").text == TICKS
        site.aborted("earlier")

    serve("fastapi").run(
        waits_then_hangs("/socket", "no_progress"),
        waits_then_hangs("/turns", "session_timeout"),
        a_hung_handshake_gets_504,
        a_mount_is_part_of_the_route,
        an_inner_session_s_abort_gives_504,
        a_reader_that_stops_is_cut_off,
        a_reader_that_stops_starves_nobody,
        a_connection_outlives_the_abort_of_its_last_request,
    )
