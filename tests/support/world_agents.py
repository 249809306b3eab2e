"""The agents of a `World`: the SDK's own keeper, and a bare client of the protocol."""

import contextvars
import json
import logging
import math
from contextlib import ExitStack, suppress
from functools import partial

import redis

from agents_sdk import SessionAborted
from agents_sdk._errors import Abort
from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Holder
from agents_sdk._session.session import Request, Session
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire.scripts import BEAT, UPLOAD

BEATS_A_STEP_MAX = 500


class Process:
    """Every call to Redis goes through `link`, which a test may replace."""

    def __init__(self, world, lease, grace):
        self._world = world
        self.link = lambda call: call()
        self.lease = lease
        self.piece_bytes = 1 << 18
        self.is_frozen = False
        self.works = []
        self.errands = _Errands()
        self.holder = Holder(world.clock(5_000 + 977_003 * len(world.processes)), lambda: None)
        self.holder.id = f"process{len(world.processes)}"
        presence = Presence(self.errands, "the world", world.keys.namespace)
        settings = Settings("tests", lease, grace, False)
        self.keeper = Keeper(self.holder, settings, self.errands, presence)
        self.chunks_at_once = 1
        self.keeper.has_room = lambda: len(self.keeper.outbox.chunks) < self.chunks_at_once

    def open(self, id, **options):
        self.works.append(Work(self, id, **options))
        return self.works[-1]

    def step(self):
        if self.is_frozen:
            return
        for work in self.works:
            if work.is_busy:
                work.touch()
        for _ in range(BEATS_A_STEP_MAX):
            is_behind = self.keeper.turn() <= self.holder.clock()
            self.raise_errors()
            try:
                if self.keeper.outbox.chunks:
                    self.send()
                elif not self.upload() and not is_behind:
                    return
            except redis.ConnectionError:
                return
        raise AssertionError("The keeper never stops beating.")

    def send(self):
        """As on one connection: all are sent before any reply is heard, until one is lost."""
        chunks, replies = self.keeper.outbox.chunks, []
        try:
            for chunk in list(chunks)[: self.chunks_at_once]:
                replies.append(self.link(partial(self.deliver, chunk.text)))
        finally:
            for reply in replies:
                if chunks:  # Or else Redis has asked for everything again.
                    self._hear(reply)

    def _hear(self, reply):
        if reply[0] == b"ok":
            # Redis lists an inbox in an order of its own, which no seed decides.
            commands = sorted(zip(reply[2][::2], reply[2][1::2], strict=True), reverse=True)
            reply[2] = [part for each in commands for part in each]
        self.keeper.hear_reply([reply[0].decode(), *reply[1:]])

    def upload(self):
        """Returns whether there was a piece, and Redis did not ask it to wait."""
        uploads = self.keeper.outbox.uploads
        if not (call := uploads.next_call(self.piece_bytes)):
            return False
        done, held, must_wait = self.link(lambda: self._world.run(UPLOAD, *call))
        uploads.hear(done, held)
        return not must_wait

    def deliver(self, text):
        return self._world.run(BEAT, text)

    def answer_bell(self):
        with suppress(redis.ConnectionError):
            bell = self._world.keys("bell", self.holder.id)
            self.keeper.hear_commands(self.link(lambda: self._world.redis.lpop(bell, 250)) or [])

    def raise_errors(self):
        if self.errands.errors:
            raise self.errands.errors.pop()

    def kill(self):
        self.is_frozen = True


def cut_off(_call):
    raise redis.ConnectionError("The request was lost.")


def lose_reply(call):
    call()
    raise redis.ConnectionError("The reply was lost.")


def connected(call):
    return call()


class _Errands(CallbackThreads):
    def __init__(self):
        super().__init__()
        self.errors = []

    def log(self, level, message, error=None):
        if level >= logging.ERROR:
            self.errors.append(error or AssertionError(message))


class Work:
    """A real session, in a context of its own. While `is_busy`, it makes progress at every step."""

    def __init__(self, process, id, idle=math.inf, observe=False, is_busy=False, **limits):
        self.id = id
        self.is_busy = is_busy
        self.aborted = None
        limits = dict.fromkeys(("timeout", "warn_after", "max_task_age", "max_repeats")) | limits
        labels = limits.pop("labels", {})
        request = Request(
            holder=lambda: process.holder,
            id=id,
            idle=idle,
            labels=labels,
            observe=observe,
            observe_default=False,
            parent=False,
            **limits,
        )
        self.session = Session(request)
        self._context = contextvars.Context()
        self._blocks = ExitStack()
        self.enter(lambda session: session)

    @property
    def is_open(self):
        return not self.session._run.closed

    @property
    def is_told_to_stop(self):
        return self.session._run.stop is not None

    def enter(self, block):
        return self.do(lambda session: self._blocks.enter_context(block(session)))

    def touch(self):
        self.do(Session.touch)

    def do(self, action):
        try:
            return self._context.run(action, self.session)
        except Abort:
            return self.leave()

    def leave(self):
        self.is_busy = False
        try:
            self._context.run(self._blocks.close)
        except SessionAborted as error:
            self.aborted = error


class BareHolder:
    def __init__(self, world, id, lease):
        self._world = world
        self.id = id
        self.hello = {"service": "web", "host": "web-1", "pid": 7, "leaseMs": round(lease * 1000)}
        self.number = 0

    def chunk(self, *items, clock=0, **fields):
        """The next chunk, which is not sent. With `clock=None` it is not the last of its beat."""
        self.number += 1
        chunk = {"v": 1, "holder": self.id, "number": self.number, "after": self.number - 1}
        chunk |= {"items": items} | ({} if clock is None else {"clock": clock})
        return chunk | ({"hello": self.hello} if self.number == 1 else {}) | fields

    def send(self, chunk):
        return self._world.run(BEAT, json.dumps(chunk))

    def beat(self, *items, **fields):
        return self.send(self.chunk(*items, **fields))

    def commands(self):
        inbox = self._world.redis.hvals(self._world.keys("inbox", self.id))
        return sorted(map(json.loads, inbox), key=lambda command: command["id"])


def run(number=1, deadline=None, id="job", **record):
    return ["run", str(number), deadline, json.dumps({"id": id, **record})]


def report(kind, incident, *snapshot, **fields):
    about = {"run": 1, "session": {"id": "job"}, "cause": {"reason": "no_progress"}}
    subject = {"id" if kind == "warning" else "incident": incident}
    item = ["report", json.dumps({"kind": kind, **subject, **about, **fields})]
    return [*item, incident, *snapshot] if snapshot else item
