import json
import socket
import threading
from contextlib import suppress

import pytest

from agents_sdk import Watchdog
from agents_sdk.wire.keys import Keys
from sdk.conftest import operator  # noqa: F401
from support.waiting import wait_for


class FakeTime:
    """A clock that only sleeping moves."""

    def __init__(self):
        self.now = 1000.0
        self.sleeps = []

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.now += seconds

    @property
    def options(self):
        return {"clock": self, "sleep": self.sleep, "random": lambda: 1.0}


@pytest.fixture
def clock():
    return FakeTime()


@pytest.fixture
def script():
    """A function that raises or returns each of the given things in turn, and then the last."""

    def make(*endings):
        def function(*args, **kwargs):
            ending = endings[min(len(function.calls), len(endings) - 1)]
            function.calls.append((args, kwargs))
            if isinstance(ending, BaseException):
                raise ending
            return ending

        function.calls = []
        return function

    return make


@pytest.fixture(params=["sync", "async"])
def outcome_of(request):
    """Runs a plain function under a guard, in each of the two ways."""

    async def run(guard, function, *args, **kwargs):
        async def awaitable(*args, **kwargs):
            return function(*args, **kwargs)

        if request.param == "sync":
            return guard.outcome(function, *args, **kwargs)
        return await guard.aoutcome(awaitable, *args, **kwargs)

    return run


class Server:
    """Answers each request with the next of `replies`, or never, and counts who hangs up."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self.address[1]}/"
        self.replies, self.requests, self.disconnects = [], [], []
        self._is_closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self._is_closing:
                connection.close()
                return
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection:
            self.requests.append(connection.recv(65536))
            if self.replies:
                reply = self.replies.pop(0)
                head = f"HTTP/1.1 {reply}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                connection.sendall(head.encode() if reply else b"")
                return
            try:
                while connection.recv(65536):
                    pass
            finally:
                self.disconnects.append(True)

    def close(self):
        self._is_closing = True
        with suppress(ConnectionError):
            socket.create_connection(self.address).close()
        self._acceptor.join()
        self._listener.close()


@pytest.fixture
def server():
    made = Server()
    yield made
    made.close()


@pytest.fixture
def wd(shared_redis, namespace):
    """With Redis, and no daemon."""
    with Watchdog(shared_redis.url, namespace=namespace, abort_grace=20) as made:
        yield made


class Wire:
    """Asks as an operator does, and reads what the keeper has sent to Redis."""

    def __init__(self, client, namespace):
        self._client, self._keys = client, Keys(namespace)

    def ask(self, session, action):
        holder, _, run = session.run_id.partition("-")
        id = f"{action}{run}"
        command = {"id": id, "incident": id, "run": run, "action": action, "snapshot": True}
        command["cause"] = {"reason": "operator", "summary": "Asked for by a test."}
        self._client.rpush(self._keys("bell", holder), json.dumps(command))
        return id

    def snapshot(self, id):
        text = wait_for(lambda: self._client.hget(self._keys("snapshots"), id), "the snapshot")
        return json.loads(text)

    def reports(self, kind):
        entries = self._client.xrange(self._keys("reports"))
        found = (json.loads(entry[b"report"]) for _, entry in entries)
        return [each for each in found if each["kind"] == kind]


@pytest.fixture
def wire(shared_redis, namespace):
    with shared_redis.client() as client:
        yield Wire(client, namespace)
