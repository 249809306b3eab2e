"""Runs a keeper on its own thread, between the sessions and the link to Redis."""

import threading
import time
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from agents_sdk._hooks import termination
from agents_sdk._keeper.beating.bell import Bell
from agents_sdk._keeper.beating.health import Health, Presence
from agents_sdk._keeper.beating.link import Link
from agents_sdk._keeper.beating.outbox import Chunk
from agents_sdk._keeper.beating.pipeline import Pipeline
from agents_sdk._keeper.beating.redis_import import redis_import
from agents_sdk._keeper.beating.stopping import Stopping
from agents_sdk._keeper.beating.uploader import Uploader
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.mailbox import Mailbox
from agents_sdk._keeper.probe_socket import ProbeSocket
from agents_sdk._keeper.reviews import TURN_SECONDS
from agents_sdk._keeper.settings import Settings
from agents_sdk._keeper.supervised import Supervised
from agents_sdk._model.run import Holder
from agents_sdk._util.callback_threads import THREAD_PREFIX, CallbackThreads, rest
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.vitals import Vitals

if TYPE_CHECKING:
    from agents_sdk._keeper.offline.heard_policy import HeardPolicy

FLUSH_SECONDS_MAX = 3.0
# Uploads that still make progress get longer: enough for the largest snapshot at 1 Mbit/s.
FLUSH_UPLOADS_SECONDS_MAX = 15.0
_HASTY_SECONDS = 0.5
_LAST_WORD_SECONDS = 1.0
# An abort whose block has exited is usually this near to its end.
_LAST_ABORTS_SECONDS = 0.5
_SLICE_SECONDS = 0.0007
# With no sleep at all, this thread would have the GIL back before the other has woken.
_HANDOVER_SECONDS = 0.00002


class Runner:
    keeper_type = Keeper
    watches_own_process = True

    def __init__(self, settings: Settings, address: RedisAddress, keys: Keys) -> None:
        self._mailbox = Mailbox()
        self._post = self._mailbox.post
        self.holder = Holder(time.monotonic, lambda: self._post("wake", None))
        self.holder.home = address, keys, settings.hello
        callbacks = CallbackThreads()
        self._presence = Presence(callbacks, str(address), keys.namespace)
        self._keeper = self.keeper_type(self.holder, settings, callbacks, self._presence)
        self._link = self.make_link(address, keys, settings.silence_limit)
        self._pipeline, self._bell = Pipeline(self._link, self._keeper.outbox), Bell(self._link)
        self._keeper.has_room, self._keeper.send = self._pipeline.has_room, self._pipeline.send
        self.holder.tell_end = self._link.notices.ended
        self._stopping = Stopping(self.holder, self._link.notices)
        self._probe_socket = ProbeSocket(settings.service, self.holder.id, self.vitals)
        self._uploader = Uploader(self._link, settings.silence_limit, self._post)
        self._supervised = Supervised(self._keeper, self.holder, settings, self._presence)
        self._keeper.reviews.give_way = self._give_way
        self._give_way_at = 0.0
        self._is_uploading = False
        self._closing_since: float | None = None
        self._flush_until = 0.0
        self._stopped = threading.Event()

    def make_link(self, address: RedisAddress, keys: Keys, lease: float) -> Link:
        return Link(address, keys, self.holder, lease, self._post)

    def enforce_offline(self, heard: "HeardPolicy") -> None:
        self._keeper.enforce_offline(heard)

    def start(self) -> None:
        self._mailbox.open()
        self._supervised.connect()
        if self.watches_own_process:
            self._probe_socket.open()
            termination.listen(self._stopping)
        link = self._link
        jobs = {
            "keeper": partial(redis_import.after_first_try, self._run),
            "sender": partial(redis_import.then, link.run_sender),
            "listener": partial(redis_import.then, link.run_listener),
            "uploader": self._uploader.run,
        }
        try:
            for name, job in jobs.items():
                # An empty context, so that the thread is no part of whichever session is open.
                threading.Thread(
                    target=Context().run, args=(job,), name=f"{THREAD_PREFIX}-{name}", daemon=True
                ).start()
        except RuntimeError as error:
            self._presence.problem = (
                f"The keeper could not start ({error}). Sessions run unwatched."
            )
            self._post("close", None)
            self.holder.closed = True
            self._supervised.close()
            self._probe_socket.close()
            termination.stop_listening(self._stopping)
            self._stopped.set()
        # Last, since it competes for the GIL.
        redis_import.begin()

    def health(self) -> Health:
        presence, is_open = self._presence, not self.holder.closed
        return Health(
            redis=presence.redis and is_open,
            daemon=presence.daemon and is_open,
            sessions=sum(
                not (run.closed or run.role == "loop blocker")
                for run in list(self.holder.runs.values())
            ),
            leaked_threads=sum(list(self._keeper.incidents.leaked.values())),
            problem=presence.problem if is_open or presence.problem else "The watchdog is closed.",
        )

    def vitals(self) -> Vitals:
        return self._keeper.liveness.vitals(self._keeper.incidents.leaked.copy())

    def close(self, is_hasty: bool = False) -> None:
        """In haste, it hardly waits for a Redis that does not answer."""
        self._post("close", None)
        until = time.monotonic() + FLUSH_SECONDS_MAX
        if is_hasty:
            self._stopped.wait(_HASTY_SECONDS)
        while (left := max(until, self._flush_until) + 2 * TURN_SECONDS - time.monotonic()) > 0:
            if (is_hasty and not self._presence.redis) or self._stopped.wait(left):
                break
        termination.stop_listening(self._stopping)

    def disown(self) -> None:
        """In a forked child, to which all of this belongs no more."""
        self.holder.disown()
        self._supervised.hang_up()
        self._probe_socket.close()
        self._hang_up()

    def _hang_up(self) -> None:
        self._mailbox.close()
        self._pipeline.hang_up()
        self._bell.hang_up()
        self._uploader.hang_up()

    def _run(self) -> None:
        keeper = self._keeper
        while True:
            try:
                self._give_way_at = max(self._give_way_at, time.monotonic() + _SLICE_SECONDS)
                termination.end_if_dying()
                self._stopping.look()
                turn_at = keeper.turn()
                if self._closing_since is not None and self._is_flushed(self._closing_since):
                    break
                if keeper.incidents.leaked:
                    self._link.notices.take_back(keeper.incidents.leaked.keys())
                self._upload()
                self._supervised.tell()
                self._probe_socket.answer()
                self._wait(turn_at)
            except Exception as error:
                keeper.complain(error)
                rest(TURN_SECONDS)
        self._supervised.close()
        self._probe_socket.close()
        self._link.close()
        self._uploader.close()
        for kind, content in self._mailbox.take():
            if kind in ("reply", "bell"):  # Each brings a line to hang up.
                self._take(kind, content)
        self._hang_up()
        self._stopped.set()

    def _upload(self) -> None:
        uploads, uploader = self._keeper.outbox.uploads, self._uploader
        if self._is_uploading or not self._presence.redis:
            return
        if call := uploads.next_call(uploader.pace.bytes):
            self._is_uploading = True
            uploader.send(call)
        else:
            uploader.pace.rest()

    def _hear_reply(self, chunk: Chunk, reply: list[Any]) -> None:
        chunks, notices = self._keeper.outbox.chunks, self._link.notices
        if not chunks or chunk is not chunks[0]:
            return  # It was answered already, or dropped when Redis asked for everything.
        self._keeper.hear_reply(reply)
        if reply[0] == "ok":
            notices.closed(chunk.closed)
        else:
            notices.keep_only({int(run) for run in reply[2] if run.isdigit()})

    def _hear_of_upload(self, reply: list[int] | None) -> None:
        self._is_uploading = False
        if reply is None:
            return
        done, held = reply[:2]
        self._keeper.outbox.uploads.hear(done, held)
        if self._closing_since is not None and (done or held):
            latest = self._closing_since + FLUSH_UPLOADS_SECONDS_MAX
            self._flush_until = min(time.monotonic() + FLUSH_SECONDS_MAX, latest)

    def _give_way(self) -> None:
        """Left alone, Python would let this thread keep the GIL from an event loop for 5 ms."""
        if (began := time.monotonic()) >= self._give_way_at:
            rest(_HANDOVER_SECONDS)
            # Beside a busy thread the GIL is slow to come back, and is then kept for as long.
            ended = time.monotonic()
            self._give_way_at = ended + max(_SLICE_SECONDS, ended - began)

    def _wait(self, until: float) -> None:
        """Beside a busy thread, each wait costs a switch interval. So it looks before it waits."""
        while not self._hear() and (left := until - time.monotonic()) > 0:
            lines = self._pipeline.line, self._bell.line, self._uploader.line
            self._mailbox.wait([each for each in lines if each], left)

    def _hear(self) -> bool:
        """Returns whether anything has come that calls for a turn."""
        keeper, outbox, has_news = self._keeper, self._keeper.outbox, False
        self._uploader.look()
        for kind, content in self._mailbox.take():
            has_news = True
            self._take(kind, content)
        if commands := self._bell.commands():
            has_news = True
            keeper.hear_commands(commands)
        for chunk, reply in self._pipeline.replies():
            self._hear_reply(chunk, reply)
            # A turn for every reply would, among short sessions, bring a beat for every reply.
            has_news |= bool(outbox.is_urgent or outbox.uploads or self._closing_since)
            has_news |= keeper.reviews.is_behind
        self._pipeline.send()
        return has_news

    def _take(self, kind: str, content: Any) -> None:
        if kind == "reply":
            chunk, reply, line = content
            self._pipeline.hear_sender(chunk, line)
            self._hear_reply(chunk, reply)
        elif kind == "bell":
            self._bell.use(content)
        elif kind == "uploaded":
            self._hear_of_upload(content)
        elif kind == "commands":
            self._keeper.hear_commands(content)
        elif kind == "failure":
            self._presence.failed(*content)
        elif kind == "warning":
            if self._presence.redis:  # Or else the outage has been logged, and says more.
                self._keeper.errors.warn(content)
        elif kind == "close" and self._closing_since is None:
            self._closing_since = time.monotonic()
            self._flush_until = self._closing_since + FLUSH_SECONDS_MAX

    def _is_flushed(self, since: float) -> bool:
        keeper, waited = self._keeper, time.monotonic() - since
        if not self.holder.closed:
            is_aborting = any(run.stop for run in list(self.holder.runs.values()))
            if is_aborting and waited < _LAST_ABORTS_SECONDS:
                return False
            self.holder.closed = True
            keeper.retire_all()
            self._post("wake", None)
        outbox, left = keeper.outbox, self._flush_until - time.monotonic()
        unwritten = keeper.incidents.snapshots
        if self._presence.is_away or left <= 0:
            return True
        if left <= _LAST_WORD_SECONDS:
            problem = "the agent's process ended before Redis had all of it"
            outbox.give_up_uploads(problem)
            unwritten.give_up(problem)
        return not (outbox.is_worth_flushing or outbox.uploads or unwritten)
