"""The real keeper and its threads, with an event log in the place of Redis and the daemon."""

import json
import threading
from pathlib import Path
from typing import Any
from urllib.parse import quote

from agents_sdk._keeper.beating.link import Link
from agents_sdk._keeper.offline.heard_policy import HeardPolicy
from agents_sdk._keeper.runner import Runner
from agents_sdk._keeper.settings import Settings
from agents_sdk.testing._event_log import EventLog
from agents_sdk.wire import encode
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging.records import Holder
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.scripts import BEAT, Script

_SETTLE_SECONDS_MAX = 10


class _LocalLink(Link):
    log: EventLog
    about: Holder

    def run_listener(self) -> None:
        self._has_tried_notices.set()

    def line_of(self, client: Any) -> None:
        return None

    def run_script(self, client: Any, script: Script, *arguments: Any) -> Any:
        if script is BEAT:
            chunk = json.loads(arguments[0])
            for kind, *fields in chunk["items"]:
                if kind == "report":
                    self.log.add(self.about, fields[0])
            # A watch clock that rises is how a keeper knows that it is watched.
            return [b"ok", chunk["number"], [], 0]
        pieces = [arguments[start : start + 4] for start in range(2, len(arguments), 5)]
        held = [self.log.add_piece(*each) for each in pieces]
        return [held.count(None), held[-1] or 0, 0]


class LocalRunner(Runner):
    def __init__(self, log: EventLog, folder: Path, settings: Settings, keys: Keys) -> None:
        self._log, self._settings = log, settings
        self._awaited: list[threading.Event] = []
        # What talks to Redis by itself, as a request for a person does, must not find a real one.
        super().__init__(settings, RedisAddress.parse(f"unix://{quote(str(folder))}/none"), keys)
        self._keeper.enforce_offline(HeardPolicy(), is_alone=True)
        for watch_clock in (-1, 0):
            self._presence.answered(watch_clock, self.holder.clock())

    def make_link(self, address: RedisAddress, keys: Keys, lease: float) -> Link:
        link = _LocalLink(address, keys, self.holder, lease, self._post)
        link.log = self._log
        link.about = Holder.parse(self.holder.id, encode(self._settings.hello).encode())
        return link

    def enforce_offline(self, heard: HeardPolicy) -> None:
        """It does so already."""

    def settle(self) -> None:
        """Waits until the log has all that has happened, and how each abort ended."""
        settled = threading.Event()
        self._post("settle", settled)
        if not self._stopped.is_set():
            settled.wait(self._settings.abort_grace + _SETTLE_SECONDS_MAX)

    def _take(self, kind: str, content: Any) -> None:
        if kind == "settle":
            self._awaited.append(content)
        else:
            super()._take(kind, content)

    def _wait(self, until: float) -> None:
        """This comes after each turn of the keeper."""
        if self._awaited and self._is_settled():
            while self._awaited:
                self._awaited.pop().set()
        super()._wait(until)

    def _is_settled(self) -> bool:
        outbox = self._keeper.outbox
        outbox.is_urgent |= outbox.has_news
        is_sending = outbox.chunks or outbox.has_news or outbox.uploads
        if self._keeper.incidents.snapshots:
            return False
        if is_sending or self.holder.urgent or self.holder.unmet or self.holder.ended:
            return False
        runs = (self.holder.runs.get(each) for each in self._log.unanswered(self.holder.id))
        return all(run is None or (run.is_observed and not run.closed) for run in runs)
