"""The demo's processes. None outlives the demo, however that ends."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from agents_sdk import wire
from session_watchdog.embedded import PrivateServers, private_servers
from session_watchdog.embedded.child import Child, claim_log
from session_watchdog.mqtt.address import MQTT_URL_VARIABLE

NAMESPACE = "demo"

_AGENTS = Path(__file__).parent / "agents"


class Process(Child):
    @property
    def status(self) -> int | None:
        return self._process.poll()

    def kill(self) -> None:
        self._process.send_signal(signal.SIGKILL)


class DemoProcesses:
    def __init__(self, folder: Path, servers: PrivateServers, stack: ExitStack) -> None:
        self.servers = servers
        self.approval = folder / "approved"
        self._folder = folder
        self._stack = stack
        # The kernel accepts its connections, and nothing ever answers them.
        silent_server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.silent_port: int = silent_server.getsockname()[1]
        self.daemon = self._start(
            "daemon",
            *("-m", "session_watchdog", "serve"),
            *("--snapshot-dir", folder / "snapshots"),
        )

    def start_agent(self, service: str, argument: object) -> Process:
        return self._start(service, _AGENTS / f"{service}.py", argument)

    def problem(self) -> str | None:
        """A message for the user, once a server or the daemon has died."""
        return self.servers.problem() or self.daemon.problem()

    def _start(self, name: str, *arguments: object) -> Process:
        with claim_log(self._folder / f"{name}.log") as log:
            process = Process(name, [sys.executable, "-u", "-P", *map(str, arguments)], log)
        self._stack.callback(process.stop)
        # None has anything to save, so none is waited for.
        self._stack.callback(process.kill)
        return process


@contextmanager
def start_processes() -> Iterator[DemoProcesses]:
    """Changes this process's environment for good, so that no child sees the user's settings."""
    for name in [name for name in os.environ if name.startswith("SESSION_WATCHDOG_")]:
        del os.environ[name]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="watchdog-demo-"))).absolute()
        servers = stack.enter_context(private_servers(folder / "servers"))
        os.environ[wire.REDIS_URL_VARIABLE] = servers.redis_url
        os.environ[MQTT_URL_VARIABLE] = servers.mqtt_url
        os.environ[wire.NAMESPACE_VARIABLE] = NAMESPACE
        yield DemoProcesses(folder, servers, stack)
