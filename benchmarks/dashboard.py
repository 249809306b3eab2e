"""Measures the dashboard's API over a simulated fleet, and what heavy use of it costs detection."""

import json
import secrets
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import click
import psutil

from benchmarks import figures
from benchmarks.measures.lateness import probe
from benchmarks.measures.scale import keep_beating
from benchmarks.processes import BenchError, Child, free_ports, resident_bytes, wait_for
from benchmarks.stack import KEYS, NAMESPACE, running_stack

_SESSIONS_A_HOLDER = 1_000
_SAMPLES = 30
_STALLS = 400
_HEAVY_CLIENTS = 4
_FIRST_PAGE = "sessions?limit=50"


class _Api:
    def __init__(self):
        (self.port,), self.token = free_ports(1), secrets.token_hex(16)

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                "GET", f"/api/{path}", None, {"Authorization": f"Bearer {self.token}"}
            )
            response = connection.getresponse()
            if response.status != 200:
                raise BenchError(f"{path} answered {response.status}: {response.read()!r}")
            return json.load(response)

    def seconds(self, path):
        began = time.monotonic()
        self.get(path)
        return time.monotonic() - began


@contextmanager
def _serving():
    """A stack whose only daemon serves HTTP."""
    with running_stack() as stack:
        api = _Api()
        stack.daemon.popen.terminate()
        stack.daemon.popen.wait()
        command = [
            *(sys.executable, "-m", "session_watchdog", "serve", "--http", api.port),
            *("--namespace", NAMESPACE, "--snapshot-dir", stack.folder / "snapshots"),
        ]
        env = {
            "SESSION_WATCHDOG_HTTP_TOKEN": api.token,
            "SESSION_WATCHDOG_REDIS_URL": stack.redis_url,
            "SESSION_WATCHDOG_MQTT_URL": stack.mqtt_url,
        }
        with Child("daemon", command, stack.folder, env) as stack.daemon:
            wait_for(lambda: stack.redis.hexists(KEYS.meta, "leader"), "it led", stack.daemon)
            yield stack, api


@contextmanager
def _fleet(sessions):
    with _serving() as (stack, api):
        holders = sessions // _SESSIONS_A_HOLDER
        fleet = stack.start(keep_beating, holders=holders, each=_SESSIONS_A_HOLDER, ramp=5)
        full = holders * _SESSIONS_A_HOLDER
        wait_for(lambda: stack.live_sessions() == full, "the fleet was full", fleet)
        yield stack, api


@contextmanager
def _asking_without_pause(api, path):
    stop = threading.Event()

    def ask():
        while not stop.is_set():
            api.get(path)

    with ThreadPoolExecutor(_HEAVY_CLIENTS) as pool:
        clients = [pool.submit(ask) for _ in range(_HEAVY_CLIENTS)]
        try:
            yield
        finally:
            stop.set()
    for client in clients:
        client.result()


def _show(what, summary):
    click.echo(f"{what:<40}p50 {summary['p50'] * 1e3:5.0f} ms   p99 {summary['p99'] * 1e3:5.0f} ms")


def _time_queries(api, sessions):
    began = time.monotonic()
    click.echo(f"{'First answer':<40}{api.seconds(_FIRST_PAGE):.2f} s")
    while not api.get(_FIRST_PAGE)["index"]["complete"]:
        time.sleep(0.25)
    click.echo(f"{'Whole namespace read':<40}{time.monotonic() - began:.1f} s")
    last_page = f"{_FIRST_PAGE}&offset={sessions - 50}"
    one_id = api.get(last_page)["sessions"][0]["sessionId"]
    queries = {
        "First page": _FIRST_PAGE,
        "Last page": last_page,
        "Search for one id": f"{_FIRST_PAGE}&q={one_id}",
        "Search and filters that all match": f"{_FIRST_PAGE}&q=call&status=busy&service=fleet",
    }
    for what, path in queries.items():
        _show(what, figures.summary([api.seconds(path) for _ in range(_SAMPLES)]))


@click.command(help=__doc__)
@click.option("--sessions", type=click.IntRange(1_000), default=100_000, show_default=True)
def main(sessions):
    sessions -= sessions % _SESSIONS_A_HOLDER
    try:
        # A probe's session ids repeat, so each probe has servers of its own.
        with _fleet(sessions) as (stack, api):
            _show("Limit to alert, nobody looking", probe(stack, _STALLS)["subscriber"])
        with _fleet(sessions) as (stack, api):
            api.get("page/overview")  # The web server has started.
            _time_queries(api, sessions)
            with _asking_without_pause(api, f"sessions?q=call&limit=1000&offset={sessions // 2}"):
                lateness = probe(stack, _STALLS)["subscriber"]
            _show(f"Limit to alert, {_HEAVY_CLIENTS} heavy clients", lateness)
            (server,) = psutil.Process(stack.daemon.pid).children()
            click.echo(f"{'Memory of the web server':<40}{resident_bytes(server.pid) / 1e6:.0f} MB")
            click.echo(f"{'False verdicts':<40}{len(stack.arrivals('deadlock_detected', 'fleet'))}")
    except BenchError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.dashboard")
