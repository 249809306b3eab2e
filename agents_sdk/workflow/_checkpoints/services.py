"""Finds the service under which a session's stages are stored.

A service that was given has its stages to itself. One that is only the program's name changes when
the program is renamed, so it also finds the sessions that its files opened under another name. Rows
never move: a store from before this rule does not say which of its services were given.
"""

from typing import NamedTuple

from agents_sdk.workflow._checkpoints.schema import (
    NO_SESSION,
    ONE_SESSION,
    SESSIONS,
    SOURCES,
    STAGES,
    Transaction,
    escaped,
    unescaped,
)
from agents_sdk.workflow._checkpoints.sources import Match, Sources
from agents_sdk.workflow._errors import AmbiguousSession

# Steps through the primary key from one service to the next, and so reads no other session.
_NOT_GIVEN = f"""
    WITH RECURSIVE services (name) AS (
        SELECT min(service) FROM {SESSIONS} WHERE namespace = ?
        UNION ALL
        SELECT (SELECT min(service) FROM {SESSIONS} WHERE namespace = ? AND service > name)
        FROM services WHERE name IS NOT NULL)
    SELECT name FROM services WHERE name IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM {SESSIONS} WHERE namespace = ? AND service = name AND session = ?)"""


class Service(NamedTuple):
    namespace: str
    name: str
    is_given: bool
    sources: Sources

    def visible(self, sql: Transaction) -> list[str]:
        """The services that may have sessions of this program."""
        if self.is_given:
            return [self.name]
        others = sql(_NOT_GIVEN, *[escaped(self.namespace)] * 3, NO_SESSION)
        return list({self.name, *(unescaped(name) for (name,) in others)})

    def without_unrelated(self, sql: Transaction) -> tuple[str, list[str]]:
        """A condition on the table of stages, and its values."""
        if self.is_given:
            return "TRUE", []
        own = escaped(self.name)
        records = sql(
            f"SELECT DISTINCT result FROM {STAGES}"
            " WHERE namespace = ? AND service <> ? AND stage = ?",
            escaped(self.namespace),
            own,
            SOURCES,
        )
        unrelated = [each for (each,) in records if self.sources.match(each) is Match.UNRELATED]
        if not unrelated:
            return "TRUE", []
        condition = (
            f"NOT EXISTS (SELECT 1 FROM {STAGES} AS record WHERE {_record_of(STAGES)}"
            f" AND record.service <> ? AND record.result IN ({', '.join('?' * len(unrelated))}))"
        )
        return condition, [SOURCES, own, *unrelated]

    def holding(
        self, sql: Transaction, session_id: str, at_least: Match = Match.UNRECORDED
    ) -> list[str]:
        """The services that most surely have this program's session. Its own comes first."""
        names = self.visible(sql)
        rows = sql(
            f"SELECT service, (SELECT result FROM {STAGES} AS record WHERE {_record_of(SESSIONS)})"
            f" FROM {SESSIONS} WHERE namespace = ? AND session = ?"
            f" AND service IN ({', '.join('?' * len(names))})",
            SOURCES,
            *map(escaped, (self.namespace, session_id, *names)),
        )
        records = {unescaped(name): record for name, record in rows}
        if self.name in records:
            return [self.name]
        matches = {name: self.sources.match(record) for name, record in records.items()}
        best = max([at_least, *matches.values()])
        return sorted(name for name, match in matches.items() if match is best)

    def locate(self, sql: Transaction, session_id: str, file: str) -> tuple[str, str, str]:
        """The session's namespace, service and id, which stand until the transaction ends.

        `file` is the one that opened the session.
        """
        if self.is_given:
            sql(
                f"INSERT INTO {SESSIONS} VALUES (?, ?, ?, '', 0, 0) ON CONFLICT DO NOTHING",
                *map(escaped, (self.namespace, self.name, NO_SESSION)),
            )
        sql.lock(escaped(self.namespace, session_id))
        if self.is_given:
            return self.namespace, self.name, session_id
        self.sources.add(file)
        found = self.holding(sql, session_id)
        if len(found) > 1:
            raise AmbiguousSession(
                f"The programs {', '.join(map(repr, found))} have each stored a session"
                f" {session_id!r}, so this one cannot tell which to resume, and nothing was"
                f" run. Name its service, as in Watchdog(service={found[0]!r})."
            )
        names = self.namespace, found[0] if found else self.name, session_id
        self._record(sql, [*map(escaped, names)], file)
        return names

    def _record(self, sql: Transaction, session: list[str], file: str) -> None:
        # The update locks the row, so that it is not pruned before the record refers to it.
        sql(
            f"INSERT INTO {SESSIONS} VALUES (?, ?, ?, '', 0, 0)"
            " ON CONFLICT (namespace, service, session) DO UPDATE SET session = excluded.session",
            *session,
        )
        row = *session, SOURCES
        found = sql(f"SELECT result FROM {STAGES} WHERE {ONE_SESSION} AND stage = ?", *row)
        sql(
            f"INSERT INTO {STAGES} VALUES (?, ?, ?, ?, '', 0, 0, ?) ON CONFLICT"
            " (namespace, service, session, stage) DO UPDATE SET result = excluded.result",
            *row,
            self.sources.recorded(found[0][0] if found else None, file),
        )


def _record_of(table: str) -> str:
    return (
        f"record.namespace = {table}.namespace AND record.service = {table}.service"
        f" AND record.session = {table}.session AND record.stage = ?"
    )
