"""What the supervisor reads and writes in Redis about its descendants. Each call may raise."""

from collections.abc import Callable
from typing import Any

from redis.exceptions import NoPermissionError

from agents_sdk.lowlevel import make_client
from agents_sdk.wire import PROTOCOL_VERSION, Json, encode
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging import records
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.scripts import BEAT, Script
from session_watchdog.supervisor.signals import name_of

INCIDENTS_MAX = 1_000
_TIMEOUT_SECONDS = 2.0
_CRASH = Script("session_watchdog.supervisor", "crash.lua")


class Store:
    def __init__(self, address: RedisAddress, keys: Keys, say: Callable[[str], None]) -> None:
        self._client: Any = make_client(address, _TIMEOUT_SECONDS)
        self._keys = keys
        self._say = say
        self._has_warned = False

    def open_incidents(self, holder: str) -> list[str]:
        found = self._client.hrandfield(self._keys("open", holder), INCIDENTS_MAX)
        return [records.token(each, "incident") for each in found or ()]

    def incident_without_snapshot(self, incident: str) -> Json | None:
        """The fields that its events share, or None if it has a snapshot or cannot be read."""
        if self._client.hexists(self._keys("snapshots"), incident):
            return None
        try:
            return records.decode(self._client.hget(self._keys("incident", incident), "base"))
        except NoPermissionError:
            if not self._has_warned:
                self._has_warned = True
                self._say(
                    "The Redis user may not read incidents, so a frozen process gets no snapshot."
                    f" Let it read {self._keys('incident', '*')}."
                )
            return None

    def runs_to_abort(self, holder: str) -> set[str]:
        """The numbers of the runs that have an abort waiting in the holder's inbox."""
        found = self._client.hrandfield(self._keys("inbox", holder), INCIDENTS_MAX, True) or []
        commands = map(records.decode, found[1::2])
        return {str(each.get("run")) for each in commands if each.get("action") == "abort"}

    def close_runs(self, holder: str) -> None:
        """Closes a dead holder's runs, by sending a last beat in its name."""
        runs = self._client.hkeys(self._keys("runs", holder))
        after = int(self._client.hget(self._keys("holder", holder), "number") or 0)
        items = [["close", records.token(each, "run")] for each in runs]
        head = {"v": PROTOCOL_VERSION, "holder": holder, "number": after + 1, "after": after}
        self._client.eval(BEAT.source, 1, self._keys.meta, encode(head | {"items": items}))

    def report_death(self, holder: str, status: int | None) -> bool:
        """Returns whether the holder had sessions open, which now get an incident each."""
        signal = name_of(-status) if status is not None and status < 0 else ""
        ending = "has died" if status is None else f"exited with status {status}"
        death = f"was killed by {signal}" if signal else ending
        return bool(self._client.eval(_CRASH.source, 1, self._keys.meta, holder, death, signal))
