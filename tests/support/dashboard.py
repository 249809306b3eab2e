"""A daemon that serves HTTP, a client for it, and agents to look at."""

import json
import queue
import threading
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode

from agents_sdk import SessionAborted
from agents_sdk.wire.scripts import BEAT, Script
from session_watchdog.domain.events import timestamp
from support.waiting import PATIENCE, wait_for

TOKEN = "a-token-for-the-tests"
READ_TOKEN = "a-token-that-only-reads"
USER_HEADER = "X-Forwarded-User"


def logged(daemon, event, **facts):
    lines = (line for line in daemon.log.splitlines(True) if line.endswith("}\n"))
    wanted = {"event": event, **facts}.items()
    return [each for each in map(json.loads, lines) if each.items() >= wanted]


class Client:
    def __init__(self, port, token=TOKEN):
        self.port, self.token = port, token

    def send(self, method, path, body=None, headers=None, **query):
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            target = f"{path}?{urlencode(query)}" if query else path
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.headers.get_content_type() == "application/json"
        data = json.loads(text, parse_constant=_refuse) if is_json else None
        return SimpleNamespace(
            status=response.status, headers=response.headers, text=text, json=data
        )

    def get(self, path, **query):
        response = self.send("GET", path, **query)
        assert response.status == 200, response.text
        return response.json

    def wait(self, path, condition, **query):
        """The first answer of which `condition` holds."""
        answers = []

        def read():
            answers.append(self.get(path, **query))
            return condition(answers[-1])

        wait_for(read, lambda: answers[-1])
        return answers[-1]


class Dashboard(Client):
    def __init__(self, stack, daemon):
        self.stack, self.daemon = stack, daemon
        (self.said,) = self.logged("dashboard")
        self.url = self.said["url"]
        super().__init__(int(self.said["listening"].rpartition(":")[2]))

    @classmethod
    def start(cls, stack, *flags, **variables):
        env = {
            "SESSION_WATCHDOG_HTTP_TOKEN": TOKEN,
            "SESSION_WATCHDOG_HTTP_READ_TOKEN": READ_TOKEN,
            "SESSION_WATCHDOG_HTTP_USER_HEADER": USER_HEADER,
            **variables,
        }
        return cls(stack, stack.start_daemon("--http", "0", *flags, env=env))

    def logged(self, event, **facts):
        return wait_for(lambda: logged(self.daemon, event, **facts), lambda: self.daemon.log)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON.")


def hold(stack, watchdog, id, **options):
    """Keeps a session open until the stack closes. The queue gets the reason of its abort."""
    reasons, closing = queue.Queue(), threading.Event()

    def work():
        try:
            with watchdog.session(id, **options) as session, session.step("call_model"):
                while not closing.wait(0.05):
                    pass
        except SessionAborted as error:
            reasons.put(error.reason)

    before = stack.live_sessions().count(id)
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    stack.callback(lambda: (closing.set(), thread.join(PATIENCE)))
    wait_for(lambda: stack.live_sessions().count(id) > before or reasons.qsize(), id)
    return reasons


class Foreign:
    """A client in another language, which sends only what it is told to."""

    def __init__(self, stack, service, clock=5_000):
        self.stack, self.service, self.clock, self._number = stack, service, clock, 0
        self.hello = {"service": service, "host": "far", "pid": 7, "leaseMs": 600_000}

    def send(self, *items):
        self._number += 1
        chunk = {"v": 1, "holder": self.service, "number": self._number, "after": self._number - 1}
        chunk |= {"hello": self.hello, "clock": self.clock, "items": items}
        assert self._run(BEAT, chunk)[0] == b"ok"

    def file(self, records, deadline=None, first=1):
        """With a deadline of 0 they have all stalled."""
        numbered = enumerate(records, start=first)
        self.send(*(["run", str(n), deadline, json.dumps(each)] for n, each in numbered))

    def ask(self, id, question="Go on?", details=None):
        report = {"kind": "request", "id": id, "run": 1, "session": {"id": "job"}, "key": "go"}
        body = {"question": question, "details": details}
        items = [["file", id, 600_000, "1", json.dumps(report), json.dumps(body)]]
        call = {"v": 1, "holder": self.service, "about": json.dumps(self.hello), "items": items}
        self._run(Script("agents_sdk.wire", "ask.lua"), call)

    def _run(self, script, argument):
        return self.stack.client.eval(script.source, 1, self.stack.keys.meta, json.dumps(argument))


def stall(site, service, records):
    """Opens a lasting incident for each. Returns their client, and their ids by session."""
    client = Foreign(site.stack, service)
    client.file([{"status": "BLOCKED", **each} for each in records], deadline=0)
    query = {"service": service, "limit": 1000}
    found = site.wait("/api/incidents", lambda got: got["total"] == len(records), **query)
    return client, {each["sessionId"]: each["incidentId"] for each in found["incidents"]}


def backdate(site, client, id, hours, close=True):
    """Makes an open incident that much older."""
    opened = timestamp(datetime.now(UTC) - timedelta(hours=hours))
    site.stack.client.hset(site.stack.keys("incident", id), "time", opened)
    if close:
        client.send(["report", json.dumps({"kind": "recovered", "incident": id})])
    site.wait("/api/incidents", lambda got: got["total"], q=id, state="closed" if close else "open")
