"""Transactions on PostgreSQL, over connections that are kept for the next one."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agents_sdk.workflow._checkpoints.schema import VERSIONS, Transaction, prepare
from agents_sdk.workflow._errors import CheckpointError

_T = TypeVar("_T")

# The URL may set these otherwise.
_DEFAULTS = {
    "application_name": "session-watchdog",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "tcp_user_timeout": 20_000,
}
# The server ends the transaction of a frozen run, whose row lock would keep the newer run out.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    " SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL statement_timeout = '20s'"
)
_SCHEMA_LOCK = 0x5E55_10AD


class _Transaction:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def __call__(self, sql: str, *values: object) -> list[Any]:
        cursor = self._connection.execute(sql.replace("?", "%s"), values or None)
        return cursor.fetchall() if cursor.description else []

    def now(self) -> float:
        return float(self("SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def lock(self, name: str) -> None:
        self("SELECT pg_advisory_xact_lock(hashtextextended(?, ?))", name, _SCHEMA_LOCK)


class Postgres:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            # Its message quotes the URL.
            raise CheckpointError("libpq does not accept the URL. Check its options") from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._idle: deque[psycopg.Connection[Any]] = deque()
        self._has_tables = False

    def transact(self, work: Callable[[Transaction], _T]) -> _T:
        """`work` must be safe to repeat: a kept connection may have died, even amid its commit."""
        with suppress(IndexError):
            kept = self._idle.pop()
            with suppress(psycopg.OperationalError):
                return self._attempt(kept, work)
        # Nothing is prepared or set beyond a transaction, so that a pooler may stand between.
        fresh = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        return self._attempt(fresh, work)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _attempt(
        self, connection: psycopg.Connection[Any], work: Callable[[Transaction], _T]
    ) -> _T:
        sql = _Transaction(connection)
        try:
            sql(_BEGIN)
            prepare(sql, self._has_tables or _finds_tables(sql))
            result = work(sql)
            sql("COMMIT")
        except BaseException:
            self._has_tables = False
            connection.close()
            raise
        self._has_tables = True
        self._idle.append(connection)
        return result


def _finds_tables(sql: Transaction) -> bool:
    """If there are none, nobody else can make them until this transaction ends."""
    find = (
        "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
    )
    if sql(find, VERSIONS):
        return True
    sql("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)
    return bool(sql(find, VERSIONS))
