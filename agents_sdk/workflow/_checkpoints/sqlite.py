"""Transactions on a SQLite file, which any number of processes may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from agents_sdk._util.callback_threads import rest
from agents_sdk.workflow._checkpoints.schema import VERSIONS, Transaction, prepare

_T = TypeVar("_T")

LOCKED_SECONDS_MAX = 20
_TURN_SECONDS = 0.05

# SQLite counts its locks in memory, so a child forked amid a transaction would find the file
# locked for ever. No connection outlives its transaction, and a fork waits for that to end.
_connected = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_connected.acquire,
        after_in_parent=_connected.release,
        after_in_child=_connected._at_fork_reinit,  # type: ignore[attr-defined]
    )


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __call__(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def now(self) -> float:
        return time.time()

    def lock(self, name: str) -> None:
        """It has the whole file already."""


class Sqlite:
    def __init__(self, path: str) -> None:
        self._path = path

    def transact(self, work: Callable[[Transaction], _T]) -> _T:
        give_up_at = time.monotonic() + LOCKED_SECONDS_MAX
        while True:
            try:
                with _connected:
                    return self._attempt(work)
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > give_up_at:
                    raise
            rest(0.001)  # Lets a fork in.

    def close(self) -> None:
        pass

    def _attempt(self, work: Callable[[Transaction], _T]) -> _T:
        if not os.path.exists(self._path):
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        with closing(
            sqlite3.connect(self._path, timeout=_TURN_SECONDS, isolation_level=None)
        ) as opened:
            sql = _Transaction(opened)
            sql("PRAGMA synchronous = EXTRA")
            sql("PRAGMA foreign_keys = ON")
            sql("BEGIN IMMEDIATE")
            prepare(sql, bool(sql("SELECT 1 FROM sqlite_master WHERE name = ?", VERSIONS)))
            result = work(sql)
            sql("COMMIT")
            return result
