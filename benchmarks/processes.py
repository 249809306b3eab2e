"""The benchmark's child processes, and what they use."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from session_watchdog.embedded.servers import SBIN_FOLDERS

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 120
# Settings from the shell could point a child at a real server.
_FOREIGN_SETTINGS = ("SESSION_WATCHDOG_", "ETCD_", "TEMPORAL_")


class BenchError(Exception):
    """A measure could not be taken."""


def program(name):
    folders = [Path(sys.executable).parent, *os.get_exec_path(), ROOT / ".tools/bin", *SBIN_FOLDERS]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    raise BenchError(f"{name} is not installed. `make bench` installs it.")


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def wait_for(condition, what, *children, timeout=PATIENCE_SECONDS):
    """Gives up at once if one of `children` has ended."""
    until = time.monotonic() + timeout
    while True:
        ended = [child for child in children if child.has_ended]
        if result := condition():
            return result
        if ended:
            raise BenchError(f"{ended[0].name} ended before {what}:\n{ended[0].log_tail()}")
        if time.monotonic() > until:
            raise BenchError(f"Waited {timeout} s in vain for {what}.")
        time.sleep(0.05)


def cpu_seconds(pid):
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def resident_bytes(pid):
    return psutil.Process(pid).memory_info().rss


class CpuMeter:
    """Counts from when it is made, for each process by the name given."""

    def __init__(self, **pids):
        self._pids = pids
        self._began = time.monotonic()
        self._before = {name: cpu_seconds(pid) for name, pid in pids.items()}

    def seconds(self):
        return {name: cpu_seconds(pid) - self._before[name] for name, pid in self._pids.items()}

    def cores(self):
        elapsed = time.monotonic() - self._began
        return {name: used / elapsed for name, used in self.seconds().items()}


class Child:
    """With `listen`, each line of its output goes to `lines` with the time of its arrival."""

    def __init__(self, name, command, folder, env=None, listen=False):
        self.name = name
        self.lines = []
        self._log_path = folder / f"{name}.log"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN_SETTINGS)}
        with self._log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                [str(each) for each in command],
                cwd=ROOT,
                env=inherited | (env or {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if listen else log,
                stderr=log,
            )
        self.pid = self.popen.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        if self.popen.stdout:
            with self.popen.stdout as output:
                for line in output:
                    self.lines.append((time.monotonic(), line))

    @property
    def has_ended(self):
        return self.popen.poll() is not None and not self._reader.is_alive()

    def log_tail(self):
        return self._log_path.read_text(errors="replace")[-2000:]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.wait()
        with suppress(OSError):
            self.popen.stdin.close()


class Worker(Child):
    """Runs `function(**arguments)` in a new Python, where it talks through `worker.say`."""

    def __init__(self, function, folder, env=None, **arguments):
        target = function.__module__, function.__name__, json.dumps(arguments)
        command = [sys.executable, "-m", "benchmarks.worker", *target]
        super().__init__(function.__name__, command, folder, env, listen=True)

    def hear(self):
        wait_for(lambda: self.lines, f"an answer from {self.name}", self)
        return json.loads(self.lines.pop(0)[1])
