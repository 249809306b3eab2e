"""Every part as a real process, with links and clocks that a fault can reach, and a ledger."""

import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from paho.mqtt import publish

from faults.proxy import Proxy
from faults.wall_clock import WallClock
from support.servers import Broker, RedisServer
from support.stack import Agent, Stack
from support.waiting import wait_for

STEADY = {"steady-stream", "steady-call_tools", "steady-wait_for_a_person", "steady-thread"}
NO_HARM = {
    "false aborts": [],
    "missed hangs": [],
    "doubled verdicts": [],
    "lost events": [],
    "false silences": [],
}


class World(ExitStack):
    """`stepped` names the parts whose wall clock can be stepped: agent, redis or daemon."""

    def __init__(self, folder, lease, stepped=()):
        super().__init__()
        self.folder, self.lease = folder, lease
        self.clocks = {part: WallClock(folder / f"{part}.clock") for part in stepped}
        self.outage = 1.25 * lease
        """How long a fault lasts: beyond the lease, and beyond every healthy session's limit."""
        self.hangs = []
        self._held_by_redis = set()
        self._true_silences = set()
        self._numbers = itertools.count(1)

    def start(self):
        self.redis = self.new_redis()
        self.broker = self.enter_context(Broker(self.folder / "broker").start())
        self.agent_link = self.enter_context(Proxy(self.redis.port))
        self.daemon_link = self.enter_context(Proxy(self.redis.port))
        self.broker_link = self.enter_context(Proxy(self.broker.port))
        self.stack = self.enter_context(Stack(self.folder, self.redis, self.broker, "faults"))
        self.alerts = self.stack.alerts
        self.agent = self._start_agent()
        self.daemon = self.new_daemon(wait=True)
        self.wait_until_watched()

    def _env(self, part):
        return self.clocks[part].env if part in self.clocks else {}

    def new_redis(self):
        folder = self.folder / f"redis-{next(self._numbers)}"
        options = "--repl-diskless-sync-delay", "0"
        return self.enter_context(RedisServer(folder, *options, env=self._env("redis")).start())

    def new_daemon(self, wait=False):
        env = {
            "SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{self.daemon_link.port}",
            "SESSION_WATCHDOG_MQTT_URL": f"mqtt://127.0.0.1:{self.broker_link.port}",
        }
        return self.stack.start_daemon(env=env | self._env("daemon"), wait=wait)

    def new_standby(self):
        standby = self.new_daemon()
        wait_for(lambda: "standing_by" in standby.log, lambda: standby.log)
        return standby

    def _start_agent(self):
        agent = Agent(self.folder / "agent", "")
        url = {"SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{self.agent_link.port}"}
        command = [sys.executable, Path(__file__).with_name("agent.py"), self.lease]
        env = self.stack.env | url | self._env("agent")
        agent.spawn(command, env, stdin=subprocess.PIPE, start_new_session=True)
        return self.enter_context(agent)

    def switch_to(self, redis):
        self.redis = self.stack.redis = redis
        self.stack.client = self.enter_context(redis.client())
        self.agent_link.target_port = self.daemon_link.target_port = redis.port

    def agent_state(self):
        asked = str(next(self._numbers))
        self.agent.tell(f"state {asked}")
        return wait_for(
            lambda: [each for each in self.agent.said("state") if each["asked"] == asked],
            lambda: self.agent.log,
        )[0]

    def wait_until_watched(self):
        wait_for(lambda: STEADY.issubset(self.stack.live_sessions()), lambda: self.agent.log)
        wait_for(lambda: self.agent_state()["watched"], lambda: self.agent.log)

    def wait_for_the_subscriber(self):
        message = json.dumps({"state": f"probe-{next(self._numbers)}"})
        publish.single("watchdog/faults/status", message, 1, True, "127.0.0.1", self.broker.port)
        wait_for(lambda: json.loads(message) in self.alerts.statuses, "the subscriber")

    def hang(self):
        """Stages a hang. Once it is aborted, its clean-up lasts until `release`."""
        self.hangs.append(name := f"hang-{next(self._numbers)}")
        self.agent.tell(f"hang {name}")
        return name

    def release(self, name):
        self.agent.tell(f"release {name}")

    def open_an_incident(self):
        """Returns a hang that has been judged, but whose abort has yet to end."""
        name = self.hang()
        self.alerts.wait("snapshot_exported", sessionId=name)
        wait_for(lambda: self._agent_said("cleaning", name), lambda: self.agent.log)
        self.note_the_log()
        return name

    def work_on(self, incident):
        """What happens during each fault: one incident ends, and a new hang begins."""
        self.release(incident)
        self.release(name := self.hang())
        return name

    def hold(self):
        time.sleep(self.outage)

    def wait_until_freed(self, name):
        self.alerts.wait("session_aborted", sessionId=name, reason="no_progress")

    def _agent_said(self, word, name):
        return [each for each in self.agent.said(word) if each["session"] == name]

    def note_the_log(self):
        for _, fields in self.stack.client.xrange(self.stack.keys("events")):
            self._held_by_redis.add(json.loads(fields[b"event"])["id"])

    def silences(self):
        return self.alerts.of("deadlock_detected", reason="process_silent")

    def accept_silences(self, earlier):
        """The agent was away in truth, so each report since `earlier` is right, and must end."""
        self.stack.watched_for(0.2)
        for event in self.silences()[len(earlier) :]:
            self._true_silences.add(event["id"])
            if event["sessionId"] in STEADY:
                self.alerts.wait("session_recovered", incidentId=event["incidentId"])

    def settle(self):
        """Gives every hang time to be freed, and any false verdict time to appear."""
        self.wait_until_watched()
        # What has not come by then is for the ledger to name.
        with suppress(AssertionError):
            wait_for(lambda: not self.harm()["missed hangs"])
        self.stack.watched_for(self.lease)
        self.note_the_log()
        with suppress(AssertionError):
            wait_for(lambda: not self.harm()["lost events"])

    def harm(self):
        verdicts = {
            (each["sessionId"], each["epoch"], each["seq"]): each
            for each in self.alerts.of("deadlock_detected")
            if each["reason"] != "process_silent"
        }
        judged = {name for name, _, _ in verdicts}
        aborted = {each["session"] for each in self.agent.said("aborted")}
        confirmed = {each["sessionId"] for each in self.alerts.of("session_aborted")}
        # A verdict may come again in a new epoch, but only under the id that it had.
        per_epoch = Counter((name, epoch) for name, epoch, _ in verdicts)
        ids = Counter(name for name, _ in {(e["sessionId"], e["id"]) for e in verdicts.values()})
        doubled = {name for (name, _), count in per_epoch.items() if count > 1}
        silences = [each for each in self.silences() if each["id"] not in self._true_silences]
        return {
            "false aborts": list((judged | aborted) - set(self.hangs)),
            "missed hangs": list(set(self.hangs) - (judged & aborted & confirmed)),
            "doubled verdicts": list(doubled | {name for name in ids if ids[name] > 1}),
            "lost events": list(self._held_by_redis - {each["id"] for each in self.alerts.of()}),
            "false silences": [each["sessionId"] for each in silences],
        }
