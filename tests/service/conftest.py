import json
import signal
import socket
import tempfile
from contextlib import suppress

import pytest

from support.waiting import wait_for


class Service:
    """A daemon with a settings file, and with this test in the place of systemd."""

    def __init__(self, stack, listener):
        self.stack = stack
        self.config = stack.folder / "config.toml"
        self._listener = listener
        self._heard = []

    def start(self, settings="", *flags, env=None, wait=True):
        self.config.write_text(settings)
        systemd = {"NOTIFY_SOCKET": self._listener.getsockname(), "WATCHDOG_USEC": "400000"}
        env = {"SESSION_WATCHDOG_CONFIG": str(self.config), **systemd, **(env or {})}
        self.daemon = self.stack.start_daemon(*flags, env=env, wait=wait)
        self.wait("started")
        return self.daemon

    def logged(self, event=None):
        lines = (line for line in self.daemon.log.splitlines(True) if line.endswith("\n"))
        return [each for each in map(json.loads, lines) if event in (None, each["event"])]

    def wait(self, event, count=1):
        found = wait_for(
            lambda: self.logged(event)[count - 1 :], lambda: f"{event} in\n{self.daemon.log}"
        )
        return found[0]

    def reload(self, settings, outcome="reloaded"):
        before = len(self.logged(outcome))
        self.config.write_text(settings)
        self.daemon.popen.send_signal(signal.SIGHUP)
        return self.wait(outcome, before + 1)

    def heard(self):
        with suppress(BlockingIOError):
            while True:
                self._heard.append(self._listener.recv(4096).decode())
        return self._heard

    def wait_for_pings(self, count):
        wanted = self.heard().count("WATCHDOG=1") + count
        wait_for(lambda: self.heard().count("WATCHDOG=1") >= wanted, lambda: self.daemon.log)


@pytest.fixture
def listener():
    # Not under tmp_path, which may be longer than a socket's address can be.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(f"{folder}/notify")
        listener.setblocking(False)
        yield listener


@pytest.fixture
def service(idle_stack, listener):
    return Service(idle_stack, listener)


@pytest.fixture
def private_service(private_stack, listener):
    return Service(private_stack, listener)
