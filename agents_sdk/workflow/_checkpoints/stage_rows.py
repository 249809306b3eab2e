"""One run's stages in the store. Every transaction first proves that no newer run has used it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from agents_sdk._model.budget import Amounts
from agents_sdk._session.spending import spend
from agents_sdk._util.callback_threads import logger
from agents_sdk.workflow._callers import Caller
from agents_sdk.workflow._checkpoints.account import Account
from agents_sdk.workflow._checkpoints.accounts import Accounts
from agents_sdk.workflow._checkpoints.schema import (
    ONE_SESSION,
    SESSIONS,
    STAGES,
    Transaction,
    escaped,
    shown_path,
)
from agents_sdk.workflow._checkpoints.services import Service
from agents_sdk.workflow._checkpoints.store import Store
from agents_sdk.workflow._errors import CheckpointError, Superseded

_T = TypeVar("_T")

RESULT_BYTES_MAX = 16 << 20


class Entry(NamedTuple):
    idempotency_key: str
    attempts: int = 0
    result: str | None = None
    """As JSON. Attempts without a result mean that the stage may have had its effect."""


def new_entry() -> Entry:
    return Entry(os.urandom(16).hex())


@dataclass
class Claim:
    """A run's right to the stages of its session id, taken when it first uses the store."""

    service: Service
    names: tuple[str, str, str]
    """The namespace, the service and the session id. Taking it may find another service."""
    file: str
    """The one that opened the session."""
    run: str
    age: Callable[[], float]
    ancestors: "Callable[[], list[Claim]]"
    is_taken: bool = False

    @property
    def row(self) -> list[str]:
        return [escaped(name) for name in self.names]

    def prove(self, sql: Transaction) -> None:
        # A superseded run could otherwise go on through new child sessions, which look newest.
        for above in self.ancestors():
            if above.is_taken and above.names[2] != self.names[2]:
                above._require(sql(f"SELECT run FROM {SESSIONS} WHERE {ONE_SESSION}", *above.row))
        if not self.is_taken:
            self._take(sql)
        # The update locks the row, so a takeover comes wholly before this transaction or after.
        renew = f"UPDATE {SESSIONS} SET used_at = ? WHERE {ONE_SESSION} RETURNING run"
        self._require(sql(renew, sql.now(), *self.row))

    def confirm(self) -> None:
        """A transaction that proved it has been committed."""
        _, stored_by, session_id = self.names
        if not self.is_taken and stored_by != self.service.name:
            logger.warning(
                "Session %r resumes from the checkpoints of the program %r. If %r is another"
                " program, and not that one renamed, give each its own Watchdog(service=...).",
                session_id,
                stored_by,
                self.service.name,
            )
        self.is_taken = True

    def _take(self, sql: Transaction) -> None:
        self.names = self.service.locate(sql, self.names[2], self.file)
        ((owner, owner_opened_at, used_at),) = sql(
            f"INSERT INTO {SESSIONS} VALUES (?, ?, ?, '', 0, 0)"
            " ON CONFLICT (namespace, service, session) DO UPDATE SET session = excluded.session"
            " RETURNING run, opened_at, used_at",
            *self.row,
        )
        # Opening a session does no I/O, so its time on the store's clock follows from its age.
        now = sql.now()
        opened_at = now - self.age()
        holder, _, number = self.run.rpartition("-")
        owners_holder, _, owners_number = owner.rpartition("-")
        if holder == owners_holder:
            is_newer = int(number) > int(owners_number)
        else:
            # A clock that was set back must not lock every new run out.
            is_newer = opened_at > owner_opened_at or now < used_at
        if is_newer:
            take = f"UPDATE {SESSIONS} SET run = ?, opened_at = ? WHERE {ONE_SESSION}"
            sql(take, self.run, opened_at, *self.row)

    def _require(self, owners: list[Any]) -> None:
        session = f"session {self.names[2]!r}"
        if not owners:
            raise Superseded(
                f"The checkpoints of {session} were removed while run {self.run} was using them,"
                " so it can neither start a stage nor store one. Open the session again."
            )
        if owners[0][0] != self.run:
            raise Superseded(
                f"A newer run of {session}, {owners[0][0]}, has used the checkpoints, so run"
                f" {self.run} can neither start a stage nor store one. Let this run end."
            )


@dataclass(frozen=True)
class StageRows:
    store: Store
    claim: Claim
    accounts: Accounts
    path: tuple[str, ...] = ()
    """The stages of plans that this is inside. Their child sessions use the parent's claim."""
    busy: dict[tuple[str, ...], tuple[int, object]] = field(default_factory=dict)
    """The stages under way, each with its thread and its call."""
    changing: dict[tuple[str, ...], object] = field(default_factory=dict)
    """The change to each stage that is on its way to the store."""

    def inside(self, key: str) -> "StageRows":
        return replace(self, path=(*self.path, key))

    async def read(self, caller: Caller, key: str) -> Entry:
        self.changing.pop((*self.path, key), None)
        found = await self._transact(caller, key, self._select(key), "was not started")
        self._check_budget(caller)
        return found or new_entry()

    async def write(self, caller: Caller, key: str, entry: Entry) -> None:
        otherwise = "ran, but may not be stored" if entry.result else "was not started"
        await self._change(caller, key, self._upsert(key, entry), otherwise)

    async def erase(self, caller: Caller, key: str) -> None:
        """With all that was stored inside it, which the next attempt must not skip."""
        *session, stage = self._row(key)
        delete = (
            f"DELETE FROM {STAGES} WHERE {ONE_SESSION}"
            " AND (stage = ? OR substr(stage, 1, length(?)) = ?)"
        )
        values = *session, stage, f"{stage}\t", f"{stage}\t"
        otherwise = "was compensated, but not started again"
        await self._change(caller, key, lambda sql: sql(delete, *values), otherwise)

    async def recall(self, caller: Caller, key: str) -> Any:
        """What `remember` has kept, or None."""
        return json.loads((await self.read(caller, key)).result or "null")

    async def remember(self, caller: Caller, key: str, value: object) -> Any:
        """Keeps `value` unless the key has one already, and returns the one that stands."""
        text = as_json(key, value)

        def work(sql: Transaction) -> str:
            if (found := self._select(key)(sql)) and found.result is not None:
                return found.result
            self._upsert(key, new_entry()._replace(attempts=1, result=text))(sql)
            return text

        kept = await self._transact(caller, key, work, "may not be stored", True)
        self._check_budget(caller)
        return json.loads(kept)

    def _check_budget(self, caller: Caller) -> None:
        """Earlier runs may have used it up, and then this one must start nothing."""
        if any(each.is_resumed for each in self._accounts(caller)):
            spend(caller.scope, Amounts())

    def _accounts(self, caller: Caller) -> list[Account]:
        return self.accounts.of(caller.session._run, self.claim.service)

    def _row(self, key: str) -> list[str]:
        return [*self.claim.row, escaped(*self.path, key)]

    def _select(self, key: str) -> Callable[[Transaction], Entry | None]:
        select = (
            f"SELECT idempotency_key, attempts, result FROM {STAGES}"
            f" WHERE {ONE_SESSION} AND stage = ?"
        )
        return lambda sql: next((Entry(*row) for row in sql(select, *self._row(key))), None)

    def _upsert(self, key: str, entry: Entry) -> Callable[[Transaction], object]:
        upsert = (
            f"INSERT INTO {STAGES} (namespace, service, session, stage, idempotency_key, attempts,"
            " result, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (namespace, service, session, stage) DO UPDATE SET"
            " idempotency_key = excluded.idempotency_key, attempts = excluded.attempts,"
            " result = excluded.result, updated_at = excluded.updated_at"
        )
        return lambda sql: sql(upsert, *self._row(key), *entry, sql.now())

    async def _change(
        self, caller: Caller, key: str, work: Callable[[Transaction], object], otherwise: str
    ) -> None:
        """One that was given up on may still arrive, and is dropped if the stage was read since."""
        path, changing = (*self.path, key), self.changing
        changing[path] = work
        await self._transact(
            caller, key, lambda sql: changing.get(path) is work and work(sql), otherwise, True
        )
        del changing[path]

    async def _transact(
        self,
        caller: Caller,
        key: str,
        work: Callable[[Transaction], _T],
        otherwise: str,
        must_land: bool = False,
    ) -> _T:
        accounts = self._accounts(caller)

        def fenced(sql: Transaction) -> tuple[_T, list[Callable[[], None]]]:
            self.claim.prove(sql)
            return work(sql), [each.sync(sql, self.accounts.by_run) for each in accounts]

        stage = shown_path((*self.path, key))
        otherwise = f"Stage {stage!r} {otherwise}. Mend the store, and run the session again."
        result, synced = await self.store.transact(caller, fenced, otherwise, must_land)
        for committed in synced:
            committed()
        self.claim.confirm()
        return result


def as_json(key: str, result: object) -> str:
    try:
        text = json.dumps(result, separators=(",", ":"), allow_nan=False)
        if len(text) > RESULT_BYTES_MAX:
            raise ValueError(f"it takes {len(text)} bytes, and the limit is {RESULT_BYTES_MAX}")
        json.loads(text, object_pairs_hook=unique_keys)
    except (TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(
            f"Stage {key!r} ran, but its result cannot be stored as JSON: {error}. It counts as"
            " unfinished. Return dicts, lists, text, numbers, booleans or None, such as an id."
        ) from None
    return text


def unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(made := dict(pairs)) < len(pairs):
        raise ValueError("two keys of a dict become the same text")
    return made
