"""Keeps what a run with a budget spends in the store, and charges it what the others have spent.

A session has one row, with a total for each run. So a write can be repeated, and needs no claim:
what a superseded run has spent is spent all the same.
"""

import functools
import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Self

from agents_sdk._model.budget import Amounts
from agents_sdk._model.run import Run
from agents_sdk.workflow._checkpoints.schema import (
    ONE_SESSION,
    SESSIONS,
    SPENDING,
    STAGES,
    Transaction,
    escaped,
)
from agents_sdk.workflow._checkpoints.services import Service

RUNS_MAX = 256

_OLDER_RUNS = ""
_ROW = f"{ONE_SESSION} AND stage = ?"


class Account:
    def __init__(self, run: Run, service: Service) -> None:
        self.run = run
        self._service = service
        self._session: list[str] = []
        self._is_open = False
        self._carried = self._saved = Amounts()
        self._spent_when_saved: Amounts | None = None

    @property
    def is_resumed(self) -> bool:
        return any(self._carried)

    @property
    def is_unsaved(self) -> bool:
        """Asked often, of every account, so one that has spent nothing more does no sums."""
        spent = self.run.spending.spent
        if not self._session or spent is self._spent_when_saved:
            return False
        if self._own() != self._saved:
            return True
        self._spent_when_saved = spent
        return False

    def sync(self, sql: Transaction, nearby: Mapping[str, Self]) -> Callable[[], None]:
        """Saves and loads. Call the result once that is committed.

        `nearby` are this process's accounts by run, which may be ahead of the store.
        """
        is_new = not self._is_open
        if is_new:
            self._open(sql)
        totals = self._write(sql, is_new)
        own = totals.pop(self.run.id, None)
        others = (
            each._own() if (each := nearby.get(run)) else total for run, total in totals.items()
        )
        earlier = functools.reduce(Amounts.plus, others, Amounts())

        def committed() -> None:
            self._is_open = True
            if own is not None:
                self._mark_saved(own)
                self._carry(earlier)

        return committed

    def save(self, sql: Transaction) -> Callable[[], None]:
        """Call the result once that is committed."""
        own = self._write(sql, False).get(self.run.id, self._own())
        return lambda: self._mark_saved(own)

    def _mark_saved(self, own: Amounts) -> None:
        self._saved, self._spent_when_saved = own, None

    def _own(self) -> Amounts:
        with self.run.holder.spending:
            return self.run.spending.spent.minus(self._carried)

    def _carry(self, earlier: Amounts) -> None:
        """Not to its parents, whose own accounts have what their children spent."""
        with self.run.holder.spending:
            # Transactions may end in any order, so an older reading must not take anything back.
            most = Amounts._make(map(max, earlier, self._carried))
            self.run.spending.replace(self._own().plus(most))
            self._carried = most

    def _open(self, sql: Transaction) -> None:
        request = self.run.session._request
        assert request is not None
        stored_as = request.stored_as or request.id
        self._session = [*map(escaped, self._service.locate(sql, stored_as, request.file))]
        # A parent may have no stages, and so no row yet.
        sql(
            f"INSERT INTO {SESSIONS} VALUES (?, ?, ?, '', 0, ?)"
            " ON CONFLICT (namespace, service, session) DO UPDATE SET used_at = excluded.used_at",
            *self._session,
            sql.now(),
        )
        insert = (
            f"INSERT INTO {STAGES} VALUES (?, ?, ?, ?, '', 0, 0, '{{}}') ON CONFLICT DO NOTHING"
        )
        sql(insert, *self._session, SPENDING)

    def _write(self, sql: Transaction, is_new: bool) -> dict[str, Amounts]:
        """Returns each run's total. A run that was forgotten meanwhile stays forgotten."""
        row = *self._session, SPENDING
        # The updates lock the rows. The session's comes first, as in every other transaction.
        sql(f"UPDATE {SESSIONS} SET used_at = used_at WHERE {ONE_SESSION}", *self._session)
        found = sql(f"UPDATE {STAGES} SET attempts = 0 WHERE {_ROW} RETURNING result", *row)
        totals = _decoded(found[0][0]) if found else {}
        if totals.pop(self.run.id, None) is not None or is_new:
            totals[self.run.id] = self._own()
            older = totals.pop(_OLDER_RUNS, Amounts())
            for run in list(totals)[:-RUNS_MAX]:
                older = older.plus(totals.pop(run))
            totals[_OLDER_RUNS] = older
            update = f"UPDATE {STAGES} SET result = ?, updated_at = ? WHERE {_ROW}"
            sql(update, json.dumps(totals, separators=(",", ":"), default=str), sql.now(), *row)
        return totals


def _decoded(text: str) -> dict[str, Amounts]:
    return {
        run: Amounts(tokens, prompt, completion, Decimal(usd), steps)
        for run, (tokens, prompt, completion, usd, steps) in json.loads(text).items()
    }
