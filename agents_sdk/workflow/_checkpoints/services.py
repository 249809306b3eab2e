"""Finds the service under which a session's stages are stored.

A service that was given has its stages to itself. One that is only the program's name changes when
the program is renamed, so all such programs find each other's sessions. Rows never move: a store
from before this rule does not say which of its services were given.
"""

from typing import NamedTuple

from agents_sdk.workflow._checkpoints.schema import (
    NO_SESSION,
    SESSIONS,
    Transaction,
    escaped,
    unescaped,
)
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

    def visible(self, sql: Transaction) -> list[str]:
        """The services whose sessions this one can resume."""
        if self.is_given:
            return [self.name]
        others = sql(_NOT_GIVEN, *[escaped(self.namespace)] * 3, NO_SESSION)
        return list({self.name, *(unescaped(name) for (name,) in others)})

    def holding(self, sql: Transaction, session_id: str) -> list[str]:
        """Those of them that have the session. Its own comes before any other."""
        names = self.visible(sql)
        rows = sql(
            f"SELECT service FROM {SESSIONS} WHERE namespace = ? AND session = ?"
            f" AND service IN ({', '.join('?' * len(names))})",
            *map(escaped, (self.namespace, session_id, *names)),
        )
        found = sorted(unescaped(name) for (name,) in rows)
        return [self.name] if self.name in found else found

    def locate(self, sql: Transaction, session_id: str) -> tuple[str, str, str]:
        """The session's namespace, service and id, which stand until the transaction ends."""
        if self.is_given:
            sql(
                f"INSERT INTO {SESSIONS} VALUES (?, ?, ?, '', 0, 0) ON CONFLICT DO NOTHING",
                *map(escaped, (self.namespace, self.name, NO_SESSION)),
            )
        sql.lock(escaped(self.namespace, session_id))
        found = [] if self.is_given else self.holding(sql, session_id)
        if len(found) > 1:
            raise AmbiguousSession(
                f"The programs {', '.join(map(repr, found))} have each stored a session"
                f" {session_id!r}, so this one cannot tell which to resume, and nothing was"
                f" run. Name its service, as in Watchdog(service={found[0]!r})."
            )
        return self.namespace, found[0] if found else self.name, session_id
