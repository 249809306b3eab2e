"""The tables, in SQL that SQLite and PostgreSQL share, and how names are written in them."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

from agents_sdk.workflow._errors import CheckpointError

VERSION = 1
VERSIONS = "session_watchdog_schema"
SESSIONS = "session_watchdog_sessions"
STAGES = "session_watchdog_stages"
ONE_SESSION = "namespace = ? AND service = ? AND session = ?"
NO_SESSION = ""
"""No session has this id. A row with it says that its service was given, not a program's name."""
SPENDING = "\tspent"
"""The stage that holds what a session's runs have spent. No key is written so."""
SOURCES = "\tsources"
"""The stage that records which files opened a session whose service is only a program's name."""

_SESSION = "namespace TEXT NOT NULL, service TEXT NOT NULL, session TEXT NOT NULL"
_CREATE = (
    f"CREATE TABLE {VERSIONS} (version INTEGER NOT NULL)",
    f"INSERT INTO {VERSIONS} VALUES ({VERSION})",
    # `run` is the only one that may use the session's stages.
    f"""CREATE TABLE {SESSIONS} (
        {_SESSION}, run TEXT NOT NULL,
        opened_at DOUBLE PRECISION NOT NULL, used_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (namespace, service, session))""",
    # `result` is null from when a stage begins until it is complete.
    f"""CREATE TABLE {STAGES} (
        {_SESSION}, stage TEXT NOT NULL, idempotency_key TEXT NOT NULL, attempts INTEGER NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL, result TEXT,
        PRIMARY KEY (namespace, service, session, stage),
        FOREIGN KEY (namespace, service, session) REFERENCES {SESSIONS} ON DELETE CASCADE)""",
)


class Transaction(Protocol):
    def __call__(self, sql: str, *values: object) -> list[Any]:
        """Runs one statement, whose values are marked `?`, and returns its rows."""

    def now(self) -> float:
        """By the store's clock, which all hosts share."""

    def lock(self, name: str) -> None:
        """Until it ends, no other transaction has this lock."""


def prepare(sql: Transaction, exists: bool) -> None:
    if not exists:
        for statement in _CREATE:
            sql(statement)
    elif (found := sql(f"SELECT max(version) FROM {VERSIONS}")[0][0]) != VERSION:
        raise CheckpointError(
            f"its schema has version {found}, and this release knows only {VERSION}."
            " Upgrade session-watchdog"
        )


def escaped(*names: str) -> str:
    """PostgreSQL's text cannot hold a NUL. No escaped name holds a tab, so that parts them."""
    return "\t".join(json.dumps(name, ensure_ascii=False)[1:-1] for name in names)


def unescaped(text: str) -> str:
    return shown_path([json.loads(f'"{name}"') for name in text.split("\t")])


def shown_path(path: Sequence[str]) -> str:
    return " > ".join(path)
