"""One namespace on real Redis, in which time is a number that the test moves. Nothing sleeps."""

import asyncio
import json
import re
from contextlib import suppress

import redis

from agents_sdk._keeper.offline.heard_policy import HeardPolicy
from agents_sdk.wire.judging.policy import Policy
from agents_sdk.wire.keys import Keys
from session_watchdog.daemon.deadlocks import DeadlockFinder
from session_watchdog.daemon.exporter import Exporter
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.daemon.silencer import Silencer
from session_watchdog.store.client import Namespace
from session_watchdog.store.leader import NotLeader
from session_watchdog.store.snapshot_folder import SnapshotFolder
from support.world_agents import BareHolder, Process

STEP_MS = 50
ROUNDS_MAX = 200
# The record of what has happened. Each of these has a bound of its own.
HISTORY = re.compile(
    rb"meta|events|incidents|incident:\w+|closed|snapshots|snapshot-order|ended|warned|wake"
    rb"|histograms|histogram:\w+"
)


class World:
    def __init__(self, client, namespace, folder):
        self.redis = client
        self.keys = Keys(namespace)
        self.folder = folder
        self.now_ms = 0
        self.policy = Policy()
        self.daemons = []
        self.processes = []
        self.complaints = []
        self.loop = asyncio.new_event_loop()
        self._bounds = {}
        self._shas = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.loop.run_until_complete(self.loop.shutdown_default_executor())
        self.loop.close()
        self.wipe()

    def clock(self, origin_ms):
        """Each part has a monotonic clock of its own, and no two agree."""
        return lambda: (origin_ms + self.now_ms) / 1000 + 1e-5

    def daemon(self):
        self.daemons.append(Daemon(self))
        return self.daemons[-1]

    def process(self, lease=15, grace=5, enforce_offline=False):
        """The SDK's real keeper and sessions, without their threads."""
        self.processes.append(Process(self, lease, grace))
        if enforce_offline:
            self.processes[-1].keeper.enforce_offline(HeardPolicy())
        return self.processes[-1]

    def holder(self, id="web1", lease=15):
        """A client that sends only what the test tells it to."""
        return BareHolder(self, id, lease)

    def watched(self, seconds=0.0, step_ms=STEP_MS):
        """Time passes while the daemons, or a new one, scan."""
        if not self.daemons:
            self.daemon()
        self._pass(seconds, step_ms, self.daemons)

    def unwatched(self, seconds):
        self._pass(seconds, STEP_MS if self.processes else seconds * 1000, [])

    def _pass(self, seconds, step_ms, daemons):
        until_ms = self.now_ms + round(seconds * 1000)
        while True:
            for part in (*self.processes, *daemons, *self.processes):
                part.step()
            if self.now_ms >= until_ms:
                return
            self.now_ms = min(self.now_ms + round(step_ms), until_ms)

    def shrink(self, **bounds):
        """Lowers the scripts' own constants, so that a test can reach them."""
        self._bounds.update(bounds)
        self._shas.clear()

    def run(self, script, *arguments):
        if script.source not in self._shas:
            source = script.source
            for name, value in self._bounds.items():
                source = re.sub(rf"(?m)^local {name} = .*$", f"local {name} = {value}", source)
            self._shas[script.source] = self.redis.script_load(source)
        return self.redis.evalsha(self._shas[script.source], 1, self.keys.meta, *arguments)

    @property
    def events(self):
        return [
            json.loads(fields[b"event"]) for _, fields in self.redis.xrange(self.keys("events"))
        ]

    def of(self, type=None, **fields):
        wanted = ({"type": type} if type else {}) | fields
        return [e for e in self.events if all(e.get(k) == v for k, v in wanted.items())]

    def story(self, **fields):
        """The life cycle, without the snapshot's events, which may come at any point."""
        return [e["type"] for e in self.of(**fields) if not e["type"].startswith("snapshot_")]

    def key_names(self):
        prefix = self.keys.prefix
        return sorted(key[len(prefix) :] for key in self.redis.keys(prefix + "*"))

    def leaked_keys(self):
        names = [name for name in self.key_names() if not HISTORY.fullmatch(name)]
        # Unlike every other type, a stream stays when it is empty.
        return [n for n in names if n != b"reports" or self.redis.xlen(self.keys("reports"))]

    def dump(self):
        keys = self.redis.keys(self.keys.prefix + "*")
        return {key: self.redis.dump(key) for key in keys}

    def wipe(self):
        if keys := self.redis.keys(self.keys.prefix + "*"):
            self.redis.delete(*keys)

    def restart_redis(self, dump=None):
        """It comes back empty or as it was in `dump`, and under another `run_id`."""
        self.wipe()
        for key, value in (dump or {}).items():
            self.redis.restore(key, 0, value)
        if self.redis.hexists(self.keys.meta, "server"):
            self.redis.hset(self.keys.meta, "server", "0")


class Daemon:
    """The daemon's real parts. Each call to Redis goes through `link`, for a test to replace."""

    def __init__(self, world):
        self._world = world
        self.link = lambda call: call()
        namespace = _Namespace(world, self)
        clock = world.clock(7_000_000 + 1_013 * world.now_ms)
        self.scanner = Scanner(namespace, lambda: world.policy, clock)
        self.scanner.skip_record = lambda what, error: world.complaints.append(f"{what}: {error}")
        self.finder = DeadlockFinder(self.scanner)
        self.exporter = Exporter(self.scanner, SnapshotFolder(world.folder))
        self.exports = True

    @property
    def term(self):
        return self.scanner.leadership.term

    def step(self):
        with suppress(NotLeader, redis.ConnectionError):
            rounds = 0
            while finish(self.scanner.step()):
                rounds += 1
                assert rounds < ROUNDS_MAX, "The scan spins."
            finish(self.finder.step())
            if self.scanner.silences.changed.is_set():
                finish(Silencer(self.scanner).sweep())
                self.scanner.silences.changed.clear()
            if self.exports and self.term and self.scanner.exports_queued.is_set():
                self.scanner.exports_queued.clear()
                while self._world.loop.run_until_complete(self.exporter.step()):
                    rounds += 1
                    assert rounds < ROUNDS_MAX, "The exporter spins."

    def kill(self):
        self._world.daemons.remove(self)


def finish(coroutine):
    """Runs a coroutine that never has to wait, since its Redis client answers at once."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("The coroutine waited for something other than Redis.")


class _Namespace(Namespace):
    def __init__(self, world, daemon):
        super().__init__(_Client(world, daemon), world.keys.namespace)
        self._world, self._daemon = world, daemon

    async def run(self, script, *arguments):
        return self._daemon.link(lambda: self._world.run(script, *arguments))


class _Client:
    """The blocking client, dressed as the asyncio one."""

    def __init__(self, world, daemon):
        self._redis, self._daemon = world.redis, daemon

    def __getattr__(self, name):
        async def command(*arguments, **options):
            return self._daemon.link(lambda: getattr(self._redis, name)(*arguments, **options))

        return command

    async def hscan_iter(self, key, count):
        for pair in self._daemon.link(lambda: sorted(self._redis.hscan_iter(key, count=count))):
            yield pair
