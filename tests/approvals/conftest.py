import json

import pytest

from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace, close_client, make_client


class Client:
    """Files requests as an agent in another language would."""

    def __init__(self, stack):
        self.stack, self.source = stack, Script("agents_sdk.wire", "ask.lua").source

    def call(self, *items, holder="other", **fields):
        about = json.dumps({"service": "other", "host": "far", "pid": 7})
        call = {"v": 1, "holder": holder, "about": about, "items": items, **fields}
        return self.stack.client.eval(self.source, 1, self.stack.keys.meta, json.dumps(call))

    def states(self, *items, **fields):
        return [each[0].decode() for each in self.call(*items, **fields)[0]]

    @staticmethod
    def filing(id, left_ms=60_000, question="Go on?", details=None, session="job"):
        report = {"kind": "request", "id": id, "run": 1, "session": {"id": session}, "key": "go"}
        body = {"question": question, "details": details}
        return ["file", id, left_ms, "1", json.dumps(report), json.dumps(body)]

    def bound(self, name, value):
        """Runs the script with a smaller bound, which a test can afford to reach."""
        (line,) = [each for each in self.source.splitlines() if each.startswith(f"local {name} =")]
        self.source = self.source.replace(line, f"local {name} = {value}")


@pytest.fixture
def client(idle_stack):
    return Client(idle_stack)


@pytest.fixture
async def store(idle_stack):
    client = make_client(RedisAddress.parse(idle_stack.redis.url))
    yield Namespace(client, idle_stack.namespace)
    await close_client(client)
