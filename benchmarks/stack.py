"""The product as it is deployed, on private servers: Redis, a broker, a daemon and a subscriber."""

import pkgutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import psutil
import redis

from agents_sdk.wire import scripts
from agents_sdk.wire.keys import Keys
from benchmarks.processes import Child, CpuMeter, Worker, program, resident_bytes, wait_for
from session_watchdog import store
from session_watchdog.embedded import private_servers

NAMESPACE = "bench"
KEYS = Keys(NAMESPACE)
SLOWLOG_SECONDS_MIN = 0.0005


@cache
def _script_names():
    """By how the slow log begins the command, which keeps 128 bytes of an argument."""
    prefix = f"{store.__name__}."
    found = [import_module(each.name) for each in pkgutil.iter_modules(store.__path__, prefix)]
    names = {}
    for module in (scripts, *found):
        for name, script in vars(module).items():
            if isinstance(script, scripts.Script):
                name, source = name.strip("_").lower(), script.source.encode()
                names[b"EVALSHA " + script.sha.encode()] = name
                cut = b"EVAL %s... (%d more bytes)" % (source[:128], len(source) - 128)
                names[cut] = f"{name}, first run"
    return names


@contextmanager
def running_stack(*serve_options):
    with ExitStack() as exits:
        yield Stack(exits, serve_options)


class Stack:
    def __init__(self, exits, serve_options):
        self._exits = exits
        self.folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        servers = exits.enter_context(private_servers(self.folder / "servers"))
        self.redis_url, self.mqtt_url = servers.redis_url, servers.mqtt_url
        self.redis = exits.enter_context(redis.Redis.from_url(self.redis_url, protocol=2))
        self.redis.config_set("save", "")
        self.redis.config_set("slowlog-log-slower-than", round(SLOWLOG_SECONDS_MIN * 1e6))
        self.redis.config_set("slowlog-max-len", 100_000)
        self.env = {
            "SESSION_WATCHDOG_REDIS_URL": self.redis_url,
            "SESSION_WATCHDOG_MQTT_URL": servers.mqtt_url,
            "SESSION_WATCHDOG_NAMESPACE": NAMESPACE,
            "SESSION_WATCHDOG_SNAPSHOT_DIR": str(self.folder / "snapshots"),
        }
        serve = [sys.executable, "-m", "session_watchdog", "serve", *serve_options]
        self.daemon = exits.enter_context(Child("daemon", serve, self.folder, self.env))
        self._subscriber = exits.enter_context(self._subscribe())
        self._arrivals, self._lines_read = defaultdict(dict), 0
        self.pids = {
            "daemon": self.daemon.pid,
            "redis": self.redis.info("server")["process_id"],
            "broker": _broker_pid(self.folder / "servers"),
        }
        lines = self._subscriber.lines
        wait_for(
            lambda: any(b'"online"' in line for _, line in lines),
            "the daemon to come online",
            self.daemon,
            self._subscriber,
        )

    def _subscribe(self):
        address = ["-h", "127.0.0.1", "--nodelay"]
        command = [program("mosquitto_sub"), *address, "-v", "-q", 1, "-t", "watchdog/#"]
        # A file there gives it the port and the password.
        env = {"XDG_CONFIG_HOME": str(self.folder / "servers")}
        return Child("subscriber", command, self.folder, env, listen=True)

    def start(self, function, **arguments):
        return self._exits.enter_context(Worker(function, self.folder, self.env, **arguments))

    def call(self, function, **arguments):
        with self.start(function, **arguments) as worker:
            return worker.hear()

    def arrivals(self, type, service):
        """When the subscriber first got this type of event, by session."""
        for at, line in self._subscriber.lines[self._lines_read :]:
            self._lines_read += 1
            levels = line.partition(b" ")[0].decode().split("/")
            if len(levels) == 5:
                self._arrivals[levels[2], levels[3]].setdefault(levels[4], at)
        return self._arrivals[type, service]

    def wait_for_events(self, type, service, count):
        wait_for(
            lambda: len(self.arrivals(type, service)) >= count,
            f"{count} of {type}",
            self.daemon,
            self._subscriber,
        )
        return self.arrivals(type, service)

    def wait_for_snapshots(self, service, count):
        def arrivals():
            exported = self.arrivals("snapshot_exported", service)
            failed = self.arrivals("snapshot_failed", service)
            return len(exported) + len(failed) >= count and exported | failed

        return wait_for(arrivals, "the snapshots", self.daemon, self._subscriber)

    def live_sessions(self):
        return self.redis.zcard(KEYS("sessions"))

    def cpu_meter(self, **more):
        return CpuMeter(**self.pids, **more)

    def redis_bytes(self):
        """The slow log is emptied first, since it takes memory too."""
        self.redis.slowlog_reset()
        allocated = self.redis.info("memory")["used_memory"]
        return {"allocated": allocated, "resident": resident_bytes(self.pids["redis"])}

    def longest_scripts(self):
        """The longest run of each script since the last call, in seconds."""
        with self.redis.pipeline() as both:
            entries, _ = both.slowlog_get(100_000).slowlog_reset().execute()
        longest = {}
        for entry in entries:
            if (command := entry["command"]).startswith(b"EVAL"):
                known = _script_names().items()
                name = next((name for start, name in known if command.startswith(start)), "other")
                longest[name] = max(longest.get(name, 0), entry["duration"] / 1e6)
        return longest


def _broker_pid(folder):
    def is_ours(process):
        try:
            return process.name() == "mosquitto" and Path(process.cwd()) == folder.resolve()
        except psutil.Error:
            return False

    return next(filter(is_ours, psutil.Process().children(recursive=True))).pid
