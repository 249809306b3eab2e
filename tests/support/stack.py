"""The whole product on private servers: a daemon, a subscriber, and agents as real processes."""

import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

from agents_sdk import Watchdog
from agents_sdk.wire.keys import Keys
from support.alerts import Alerts
from support.servers import Process
from support.waiting import PATIENCE, wait_for

COMMAND = [sys.executable, "-m", "session_watchdog"]

_PRELUDE = """\
import asyncio, json, os, sys, threading, time
from agents_sdk import SessionAborted, Watchdog, current_session
def say(word, **facts): os.write(1, (json.dumps({"word": word, **facts}) + "\\n").encode())
"""


class Agent(Process):
    """Runs a script, in which `say(word, **facts)` tells the test how far it has come."""

    def __init__(self, folder, source):
        super().__init__(folder, "agent")
        self.path = folder / "agent.py"
        self.path.write_text(_PRELUDE + textwrap.dedent(source))

    def said(self, word, **facts):
        lines = (line for line in self.log.splitlines(True) if line.startswith('{"word": '))
        found = (json.loads(line) for line in lines if line.endswith("\n"))
        return [each for each in found if each.items() >= {"word": word, **facts}.items()]

    def wait(self, word, timeout=PATIENCE, **facts):
        return wait_for(
            lambda: self.said(word, **facts), lambda: f"{word!r} in:\n{self.log}", timeout
        )[0]

    def tell(self, line=""):
        """Answers the script's `input()`."""
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()

    def place(self, marker, function):
        """What `stuckAt` must be for the line that holds `marker`."""
        lines = self.path.read_text().splitlines()
        (number,) = [n for n, line in enumerate(lines, start=1) if marker in line]
        return f"agent.py:{number} in {function}"

    def finish(self):
        assert self.popen.wait(PATIENCE) == 0, self.log

    def kill(self):
        # It leads a group of its own, so this reaches only what it started.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        super().kill()
        with suppress(OSError):
            self.popen.stdin.close()


class Stack(ExitStack):
    def __init__(self, folder, redis, broker, namespace):
        super().__init__()
        self.folder = folder
        self.redis = redis
        self.broker = broker
        self.namespace = namespace
        self.keys = Keys(namespace)
        self.snapshot_dir = folder / "snapshots"
        self.env = {
            "SESSION_WATCHDOG_REDIS_URL": redis.url,
            "SESSION_WATCHDOG_MQTT_URL": broker.url if broker else "none",
            "SESSION_WATCHDOG_NAMESPACE": namespace,
            "SESSION_WATCHDOG_SNAPSHOT_DIR": str(self.snapshot_dir),
            "SESSION_WATCHDOG_CONFIG": "",
            "XDG_STATE_HOME": str(folder / "state"),
        }
        if broker:
            self.alerts = Alerts(broker.port, namespace)
            self.callback(self.alerts.close)
        self.client = self.enter_context(redis.client())
        self._numbers = itertools.count(1)

    def start_daemon(self, *flags, env=None, wait=True):
        daemon = self.enter_context(
            Process(self.folder / f"daemon-{next(self._numbers)}", "daemon")
        )
        before = self.watch_clock()
        self.daemon = daemon.spawn([*COMMAND, "serve", *flags], self.env | (env or {}))
        if wait:
            wait_for(
                lambda: (
                    self.watch_clock() > before
                    and (not self.broker or self.alerts.state == "online")
                ),
                lambda: daemon.log,
            )
        return daemon

    def agent(self, source, *, env=None, under=()):
        """`under` is a command to run it under, such as `[*COMMAND, "run", "--"]`."""
        agent = Agent(self.folder / f"agent-{next(self._numbers)}", source)
        command = [*under, sys.executable, agent.path]
        agent.spawn(command, self.env | (env or {}), stdin=subprocess.PIPE, start_new_session=True)
        return self.enter_context(agent)

    def watchdog(self, **options):
        """A `Watchdog` in the test's own process."""
        options = {"service": "tests", "namespace": self.namespace, **options}
        return self.enter_context(Watchdog(self.redis.url, **options))

    def cli(self, *arguments, env=None, timeout=PATIENCE):
        environment = {**os.environ, **self.env, **(env or {})}
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=timeout
        )

    def snapshot(self, **fields):
        """The exported snapshot of the incident whose events have these fields."""
        event = self.alerts.wait("snapshot_exported", **fields)
        return json.loads(Path(event["snapshotPath"]).read_text())

    def live_sessions(self):
        entries = self.client.zrange(self.keys("sessions"), 0, -1)
        return [each.partition(b"\xff")[0].decode() for each in entries]

    def records(self):
        """What Redis holds about each live run."""
        keys = self.client.scan_iter(self.keys("runs", "*"), count=10_000)
        return [json.loads(each) for key in keys for each in self.client.hvals(key)]

    def wait_for_step(self, step):
        wait_for(lambda: any(each.get("step") == step for each in self.records()), f"step {step}")

    def watch_clock(self):
        return int(self.client.hget(self.keys.meta, "clock") or 0)

    def watched_for(self, seconds):
        """Returns once the daemon has watched for this long, and all its events have arrived."""
        until = self.watch_clock() + seconds * 1000
        wait_for(lambda: self.watch_clock() >= until, "the watch clock", PATIENCE + seconds)
        if seq := int(self.client.hget(self.keys.meta, "seq") or 0):
            wait_for(lambda: self.alerts.of(seq=seq), f"event {seq}")
