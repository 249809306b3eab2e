"""The store as its user sees it, and as a `Watchdog` hands it to its sessions."""

import builtins
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary, ref

from agents_sdk import wire
from agents_sdk._model.run import Run
from agents_sdk._runtime.frames import calling_file, frame_at
from agents_sdk._session.session import Session, StageOptions, current_session
from agents_sdk._util import checks
from agents_sdk._util.sync_or_async import run_blocking
from agents_sdk.workflow._callers import AsyncCaller, BlockingCaller, refuse_async
from agents_sdk.workflow._checkpoints.accounts import Accounts
from agents_sdk.workflow._checkpoints.location import Location
from agents_sdk.workflow._checkpoints.schema import (
    NO_SESSION,
    ONE_SESSION,
    SESSIONS,
    SOURCES,
    SPENDING,
    STAGES,
    Transaction,
    escaped,
    unescaped,
)
from agents_sdk.workflow._checkpoints.services import Service
from agents_sdk.workflow._checkpoints.sources import Match, Sources
from agents_sdk.workflow._checkpoints.stage import Call, Spec
from agents_sdk.workflow._checkpoints.stage_rows import Claim, StageRows
from agents_sdk.workflow._checkpoints.store import Store
from agents_sdk.workflow._errors import CheckpointError

_T = TypeVar("_T")

PRUNE_BATCH = 500

rows_by_run: WeakKeyDictionary[Run, StageRows] = WeakKeyDictionary()


@dataclass(frozen=True)
class Checkpoint:
    service: str
    session_id: str
    key: str
    done: bool
    """False if it began and has not finished: it is running, or may have had its effect."""
    attempts: int
    idempotency_key: str
    updated_at: datetime


class Checkpoints:
    """The stored stages of one namespace, and of one service if that is given. Its calls block."""

    _is_service_given = True

    LISTED_DEFAULT = 1000

    def __init__(
        self, url: str | None = None, *, namespace: str | None = None, service: str | None = None
    ) -> None:
        if namespace is None:
            namespace = os.environ.get(wire.NAMESPACE_VARIABLE) or wire.DEFAULT_NAMESPACE
        self._namespace = wire.checked_name("namespace", namespace, wire.NAMESPACE_BYTES_MAX)
        self._service = None
        if service is not None:
            name = wire.checked_name("service", service)
            self._service = Service(self._namespace, name, self._is_service_given, Sources())
        self._store = Store(Location.parse(url))
        self._accounts = Accounts(self._store)

    @property
    def location(self) -> str:
        """The file, or the server's URL without its user, password and options."""
        return self._store.location.shown

    def list(
        self, session_id: str | None = None, *, limit: int = LISTED_DEFAULT
    ) -> builtins.list[Checkpoint]:
        """The latest `limit` stages, oldest first."""
        if session_id is not None:
            wire.checked_name("session id", session_id)
        most = int(min(checks.count("limit", limit, 1), 2**62))
        file = calling_file(frame_at(1))

        def work(sql: Transaction) -> builtins.list[Any]:
            services = self._services(sql, session_id, file, Match.UNRECORDED)
            where, values = self._where(services, session_id)
            if self._service and session_id is None:
                related, more = self._service.without_unrelated(sql)
                where, values = f"{where} AND {related}", [*values, *more]
            select = (
                "SELECT service, session, stage, result IS NOT NULL, attempts, idempotency_key,"
                f" updated_at FROM {STAGES} WHERE {where} AND stage NOT IN (?, ?)"
                " ORDER BY updated_at DESC LIMIT ?"
            )
            return sql(select, *values, SOURCES, SPENDING, most)

        rows = self._transact(work, "Nothing was listed.")
        return [
            Checkpoint(
                unescaped(service),
                unescaped(session),
                unescaped(stage),
                bool(done),
                attempts,
                idempotency_key,
                datetime.fromtimestamp(at, UTC),
            )
            for service, session, stage, done, attempts, idempotency_key, at in reversed(rows or [])
        ]

    def forget(self, session_id: str, key: str | None = None) -> int:
        """Removes a session's stages, or one of them, so that they run again. Returns how many."""
        wire.checked_name("session id", session_id)
        if key is not None:
            checks.text("stage's key", key)
        file = calling_file(frame_at(1))

        def work(sql: Transaction) -> tuple[builtins.list[str], int]:
            # A session with no record may be any program's, and forgetting cannot be undone.
            services = self._services(sql, session_id, file, Match.FILES_GONE)
            where, values = self._where(services, session_id)
            sessions = sql(
                f"SELECT namespace, service, session FROM {SESSIONS} WHERE {where}", *values
            )
            count = _remove(sql, sessions[0], key) if len(sessions) == 1 else 0
            return sorted(unescaped(service) for _, service, _ in sessions), count

        services, count = self._transact(work, "Nothing was forgotten.") or ([], 0)
        if len(services) > 1:
            raise ValueError(
                f"The services {', '.join(map(repr, services))} each have a session"
                f" {session_id!r}, so nothing was forgotten. Name the service."
            )
        return count

    def prune(self, older_than: float) -> int:
        """Forgets the sessions that no run has used for this many seconds. Returns how many."""
        age = checks.seconds("older_than", older_than)
        # Only its own: another program may want its sessions kept for longer.
        where, values = self._where([self._service.name] if self._service else [], None)
        # The age is tested again as each row goes, since a run may have come back meanwhile.
        delete = (
            f"DELETE FROM {SESSIONS} WHERE used_at < ? AND (namespace, service, session) IN"
            f" (SELECT namespace, service, session FROM {SESSIONS} WHERE used_at < ? AND {where}"
            f" LIMIT {PRUNE_BATCH}) RETURNING 1"
        )

        def work(sql: Transaction) -> int:
            before = sql.now() - age
            return len(sql(delete, before, before, *values))

        total = 0
        while count := self._transact(work, f"{total} sessions were pruned before that."):
            total += count
        return total

    def close(self) -> None:
        self._accounts.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _services(
        self, sql: Transaction, session_id: str | None, file: str, at_least: Match
    ) -> Sequence[str]:
        """Where `once` in that file would look. None at all stands for every service."""
        if self._service is None:
            return []
        if not self._service.is_given:
            self._service.sources.add(file)
        if session_id is None:
            return self._service.visible(sql)
        return self._service.holding(sql, session_id, at_least) or [self._service.name]

    def _where(self, services: Sequence[str], session_id: str | None) -> tuple[str, Sequence[str]]:
        where = f"namespace = ? AND session {'=' if session_id else '<>'} ?"
        if services:
            where += f" AND service IN ({', '.join('?' * len(services))})"
        return where, [*map(escaped, (self._namespace, session_id or NO_SESSION, *services))]

    def _transact(self, work: Callable[[Transaction], _T], otherwise: str) -> _T | None:
        """Looking into a file that is not there does not make one."""
        if path := self._store.location.path:
            try:
                os.stat(path)
            except FileNotFoundError:
                return None
            except OSError:
                pass  # The transaction fails too, and says why.
        return run_blocking(
            self._store.transact(BlockingCaller(current_session()), work, otherwise)
        )


class ProgramCheckpoints(Checkpoints):
    """Those of a `Watchdog` whose service is only the program's name."""

    _is_service_given = False


def _remove(sql: Transaction, session: tuple[str, ...], key: str | None) -> int:
    select = f"SELECT stage FROM {STAGES} WHERE {ONE_SESSION} AND stage <> ?"
    stages = [row[0] for row in sql(select, *session, SOURCES)]
    if key is None:
        sql(f"DELETE FROM {SESSIONS} WHERE {ONE_SESSION}", *session)
        # Spending counts only alone, as a parent's may be, so that it is not "nothing".
        return len([each for each in stages if each != SPENDING] or stages)
    # A key takes along all that was stored inside it.
    doomed = [
        stage
        for stage in stages
        if stage != SPENDING
        and key in map(unescaped, itertools.accumulate(stage.split("\t"), "{}\t{}".format))
    ]
    for stage in doomed:
        sql(f"DELETE FROM {STAGES} WHERE {ONE_SESSION} AND stage = ?", *session, stage)
    return len(doomed)


class Stages:
    """What is behind `Session.once`."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints

    def once(self, session: Session, key: str, fn: Callable[[], object], how: StageOptions) -> Any:
        spec = Spec.checked(key, fn, how)
        refuse_async(spec.fn, spec.verify, spec.check, spec.compensate)
        call = Call(spec, rows_of(session), BlockingCaller(session), {})
        return json.loads(run_blocking(call.result()))

    async def aonce(
        self, session: Session, key: str, fn: Callable[[], object], how: StageOptions
    ) -> Any:
        spec = Spec.checked(key, fn, how)
        return json.loads(await Call(spec, rows_of(session), AsyncCaller(session), {}).result())


def rows_of(session: Session) -> StageRows:
    run, request = session._run, session._opened()
    if stage_rows := rows_by_run.get(run):
        return stage_rows
    above = [each for each in run.lineage() if each is not run]
    requests_above = (each.session and each.session._request for each in above)
    if request.is_id_generated and any(e and not e.is_id_generated for e in requests_above):
        raise CheckpointError(
            f"This child of session {above[0].options.id!r} has a random id, so a later run would"
            " not find its stages and would do them again. Use the parent, or give the child an id"
            " that no other parent's has, such as f'{parent.id}/payment'."
        )
    assert isinstance(request.stages, Stages)
    checkpoints, clock, began = request.stages.checkpoints, run.clock, run.root.began
    service, parents = checkpoints._service, [*map(ref, above)]
    assert service is not None
    stored_as = run.id if request.is_id_foreign else request.stored_as or request.id
    claim = Claim(
        service,
        (service.namespace, service.name, stored_as),
        request.file,
        run.id,
        lambda: clock() - began,
        # Asked each time, since a parent may come to the store after its child.
        lambda: [
            rows_by_run[each].claim
            for alive in parents
            if (each := alive()) and each in rows_by_run
        ],
    )
    return rows_by_run.setdefault(run, StageRows(checkpoints._store, claim, checkpoints._accounts))
