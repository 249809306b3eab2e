"""The SDK in the test's own process. Aborts are sent as an operator's are, through Redis."""

import itertools
import json

import pytest

from agents_sdk import Watchdog
from agents_sdk.wire.keys import Keys
from support.waiting import wait_for


class Operator:
    """Sends commands and reads reports. With no daemon, the reports stay in Redis."""

    def __init__(self, client, namespace):
        self.client = client
        self.keys = Keys(namespace)
        self._numbers = itertools.count(1)

    def send(self, run_id, action):
        holder, _, number = run_id.partition("-")
        id = f"incident{next(self._numbers)}"
        command = {
            "id": id,
            "incident": id,
            "run": number,
            "action": action,
            "cause": {"reason": "operator", "summary": "Asked for by a test."},
            "snapshot": True,
            "opens": True,
        }
        self.client.rpush(self.keys("bell", holder), json.dumps(command))
        return id

    def abort(self, session):
        return self.send(session.run_id, "abort")

    def snapshot_text(self, session):
        id = self.send(session.run_id, "snapshot")
        return wait_for(lambda: self.client.hget(self.keys("snapshots"), id), "the snapshot")

    def snapshot(self, session):
        return json.loads(self.snapshot_text(session))

    def reports(self, kind=None, **fields):
        found = (json.loads(e[b"report"]) for _, e in self.client.xrange(self.keys("reports")))
        wanted = {**fields, **({"kind": kind} if kind else {})}
        return [each for each in found if each.items() >= wanted.items()]

    def wait(self, kind, **fields):
        return wait_for(lambda: self.reports(kind, **fields), f"a report of {kind}")[0]


@pytest.fixture
def operator(shared_redis, namespace):
    with shared_redis.client() as client:
        yield Operator(client, namespace)


@pytest.fixture
def make_watchdog(shared_redis, namespace):
    made = []

    def make(**options):
        made.append(Watchdog(shared_redis.url, namespace=namespace, **options))
        return made[-1]

    yield make
    for watchdog in made:
        watchdog.close()


@pytest.fixture
def wd(make_watchdog):
    return make_watchdog(abort_grace=20)
