"""What only the leading daemon may do. Each call is one script, which refuses a former leader."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from agents_sdk.wire import Json, encode
from agents_sdk.wire.scripts import Script
from session_watchdog.domain import events
from session_watchdog.domain.changes import Change, Command, Guarded
from session_watchdog.domain.fast_json import as_text
from session_watchdog.domain.silences import Silence, Silences
from session_watchdog.store.client import Namespace, unpacked

BATCH_MAX = 250
# Redis decodes it in half the time that it takes for JSON with JSON inside.
_as_message_pack = msgspec.msgpack.Encoder().encode


def _script(name: str) -> Script:
    return Script(__package__, "common.lua", f"{name}.lua")


_LEAD = Script(__package__, "common.lua", "repair.lua", "lead.lua")
_TICK = Script(__package__, "common.lua", "repair.lua", "tick.lua")
_APPLY, _FORGET, _RELEASE = map(_script, ("apply", "forget", "release"))
_LOST, _RESIGN, _SENT, _TRIM = map(_script, ("lost", "resign", "sent", "trim"))
_CONFIRM, _MARK_SILENCED = map(_script, ("confirm", "mark_silenced"))


class NotLeader(Exception):
    """This daemon's term has ended: another daemon leads now, or Redis lost data."""


class Claim(NamedTuple):
    role: str
    epoch: str
    clock_ms: int
    leader: str
    full_ticks: int = 0


class TickRequest(NamedTuple):
    """What a tick asks for, and whether the policy is to observe only."""

    most: int = BATCH_MAX
    with_reports: bool = True
    observe: bool = False
    policy: str = ""
    """As JSON, if Redis does not have it yet."""


class TickResult(NamedTuple):
    """What one tick found to be due. tick.lua describes the fields."""

    overdue: list[Any]
    silent: list[Any]
    reports: list[Any]
    waits_version: bytes | None
    dropped: list[bytes | None]
    held_back: int
    seq: bytes | None
    exports: int
    broken: list[bytes]
    sent: bytes | None
    is_full: int
    silences_version: bytes | None = None


class Applied(NamedTuple):
    subjects: list[bytes]
    """For each change: its subject if it appended an event, and else empty."""
    failures: list[list[bytes]]
    """What met an error, and the error's text."""


class Trimmed(NamedTuple):
    """As trim.lua describes it."""

    maxmemory: int
    removed: int
    events_lost: int
    sent: int
    seq: int


def name_of(raw: bytes) -> str:
    """Decodes a name so that it encodes to the same bytes, which lets a corrupt one be deleted."""
    return raw.decode(errors="surrogateescape")


def _argument(document: object) -> bytes:
    return encode(document).encode(errors="surrogateescape")


def _final_heads() -> Json:
    extras: Json = {"session_lost": {}, "session_ended": {}, "session_aborted": {"strayTasks": []}}
    return {
        type: as_text(events.head(type, events.FINAL_SUMMARIES[type], **extra))
        for type, extra in extras.items()
    }


def _silence(silence: Silence) -> Json:
    return {"silence": {"id": silence.id, "note": encode(silence.note())}}


def _history_lost() -> tuple[str, str]:
    summary = "Redis restarted or failed over, so events and incidents may have been lost."
    return encode(events.head("history_lost", summary)), encode(events.base())


async def claim_lead(namespace: Namespace, token: str, claim: Json) -> Claim:
    head, base = _history_lost()
    reply = await namespace.run(_LEAD, token, encode(claim | {"head": head, "base": base}))
    if reply[0] == b"unsupported":
        return Claim("unsupported", "", 0, "")
    return Claim(reply[0].decode(), reply[1].decode(), reply[2], reply[3].decode(), reply[4])


@dataclass(frozen=True)
class Term:
    """One daemon's unbroken time as leader, within one epoch."""

    namespace: Namespace
    token: str
    epoch: str

    async def run(self, script: Script, *arguments: str | bytes | int) -> list[Any]:
        reply = await self.namespace.run(script, self.token, *arguments)
        if reply[0] == b"not_leader":
            raise NotLeader
        return list(reply[1:])

    async def confirm(self) -> None:
        await self.run(_CONFIRM)

    async def tick(
        self, before_ms: int, clock_ms: int, round_trip_ms: int, wanted: TickRequest | None = None
    ) -> TickResult:
        wanted = wanted or TickRequest()
        most = wanted.most, wanted.most if wanted.with_reports else 0
        times = before_ms, clock_ms, round_trip_ms
        policy = int(wanted.observe), wanted.policy
        overdue, silent, reports, *rest = await self.run(_TICK, *times, *most, *policy)
        overdue = [(id, facts, *map(unpacked, lists)) for id, facts, *lists in overdue]
        columns = [iter(unpacked(reports))] * 5
        return TickResult(overdue, silent, list(zip(*columns, strict=True)), *rest)

    async def apply(self, changes: Sequence[Guarded], silences: Silences | None = None) -> Applied:
        silences = silences or None  # Asked once, and not for each change.
        documents = _as_message_pack([self._document(change, silences) for _, change in changes])
        # Apart, since a guard may name a corrupt record by bytes that are not UTF-8.
        guards = _argument([guard for guard, _ in changes])
        subjects, failures = await self.run(_APPLY, documents, as_text(_final_heads()), guards)
        return Applied(unpacked(subjects), failures)

    async def mark_silenced(self, changes: Mapping[str, Silence | Json]) -> None:
        """For each open incident: its new silence, or the head of its `silence_ended` event."""
        documents = [
            {"id": id, **(_silence(each) if isinstance(each, Silence) else {"head": encode(each)})}
            for id, each in changes.items()
        ]
        await self.run(_MARK_SILENCED, _argument(documents))

    async def forget(self, holder_ids: Sequence[str]) -> list[str]:
        """Returns the type of each event that it appended."""
        request = _argument({"holders": holder_ids, **_final_heads()})
        return [each.decode() for each in (await self.run(_FORGET, request, BATCH_MAX))[0]]

    async def release_aborts(self, most: int) -> int:
        return int((await self.run(_RELEASE, most))[0])

    async def trim(self, is_broker_stuck: bool) -> Trimmed:
        return Trimmed(*await self.run(_TRIM, int(is_broker_stuck)))

    async def announce_loss(self) -> None:
        await self.run(_LOST, *_history_lost())

    async def mark_sent(
        self, seq: int, refused: Iterable[int] = (), settled: Iterable[int] = (), lost: int = 0
    ) -> None:
        await self.run(_SENT, seq, " ".join(map(str, refused)), " ".join(map(str, settled)), lost)

    async def resign(self) -> None:
        await self.namespace.run(_RESIGN, self.token)

    def _document(self, change: Change | None, silences: Silences | None) -> Json:
        if change is None:
            return {}
        document: Json = {"subject": change.subject}
        if change.head is not None:
            document["type"], document["head"] = change.head["type"], as_text(change.head)
        if change.base is not None:
            document["base"] = as_text(change.base)
            # A snapshot's base comes back from Redis unchecked. Its event follows the incident.
            if silences and not document.get("type", "").startswith("snapshot_"):
                silence = silences.covering(change.base)
                document |= _silence(silence) if silence else {}
        if opening := change.opening:
            document["opening"] = {
                "holder": opening.holder_id,
                "run": opening.run_number,
                "summary": opening.summary,
                "time": change.head["time"] if change.head else events.timestamp(),
            }
        if change.is_final:
            document["final"] = True
        if change.wants_export:
            document["export"] = True
        if change.command:
            document["command"] = self._command(change.subject, change.command)
        if change.later_command:
            document["later"] = self._command(change.subject, change.later_command)
        return document

    def _command(self, subject: str, command: Command) -> Json:
        # With the epoch in its id, a command resent after Redis lost data is not dropped as a
        # duplicate.
        id = f"{subject}.{command.body['action']}.{self.epoch}"
        body = as_text({"id": id, "incident": subject, **command.body})
        return {"holder": command.holder_id, "id": id, "incident": subject, "body": body}
