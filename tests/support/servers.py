"""Real Redis and Mosquitto servers on free loopback ports."""

import getpass
import os
import random
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import redis

from support.waiting import wait_for


def program(*names):
    """A missing program fails the test: `make test` installs what is needed."""
    path = os.pathsep.join(
        [os.environ["PATH"], "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
    )
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise AssertionError(f"{names[0]} is not installed. Run the tests with `make test`.")


def free_port():
    """Below the range of outgoing connections, which could take it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 26_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A child that the test started, with its output in a file."""

    def __init__(self, folder, name):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.log_path = folder / f"{name}.log"
        self.popen = None

    def spawn(self, command, env=None, **options):
        with self.log_path.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            environment = {**os.environ, **(env or {})}
            self.popen = subprocess.Popen(
                [str(each) for each in command], env=environment, **options
            )
        return self

    @property
    def pid(self):
        return self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def pause(self):
        self.popen.send_signal(signal.SIGSTOP)

    def resume(self):
        self.popen.send_signal(signal.SIGCONT)

    def kill(self):
        if self.popen is not None:
            self.popen.kill()
            self.popen.wait()

    def terminate(self):
        self.popen.terminate()
        return self.popen.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Server(Process):
    """Keeps its port across a restart. `start` returns once it answers."""

    def __init__(self, folder, name, env=None):
        super().__init__(folder, name)
        self.env = env
        self.port = None

    def start(self):
        is_first = self.port is None
        for _ in range(5):
            if is_first:
                self.port = free_port()
            self.spawn(self.command(), self.env)
            wait_for(lambda: self.popen.poll() is not None or self.is_ready(), lambda: self.log)
            if self.popen.poll() is None:
                return self
        raise AssertionError(f"The server would not start:\n{self.log}")

    def is_ready(self):
        return is_listening(self.port)


class RedisServer(Server):
    def __init__(self, folder, *options, binary=None, env=None):
        super().__init__(folder, "redis", env)
        self.options = options
        self.binary = binary or program("redis-server", "valkey-server")

    def command(self):
        basics = ["--port", self.port, "--bind", "127.0.0.1", "--dir", self.folder, "--save", ""]
        return [self.binary, *basics, *self.options]

    def is_ready(self):
        return (
            is_listening(self.port)
            and f"{self.pid}:" in self.log
            and "eady to accept" in self.log.rpartition("is starting")[2]
        )

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def client(self):
        return redis.Redis.from_url(self.url, protocol=2)


class Broker(Server):
    def __init__(self, folder, *lines, env=None):
        super().__init__(folder, "mosquitto", env)
        self.lines = lines or (
            "allow_anonymous true",
            "set_tcp_nodelay true",
            "max_queued_messages 0",
        )

    def command(self):
        settings = self.folder / "mosquitto.conf"
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", *self.lines]
        settings.write_text("\n".join(lines) + "\n")
        return [program("mosquitto"), "-c", settings]

    @property
    def url(self):
        return f"mqtt://127.0.0.1:{self.port}"
