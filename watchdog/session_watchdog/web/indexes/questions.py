"""The ids of the requests that still wait for a person, oldest first."""

import math
import time

from session_watchdog.control.lists import time_to_answer
from session_watchdog.store.client import Namespace
from session_watchdog.store.questions import question_pages
from session_watchdog.web.indexes.index import Index


class QuestionIndex(Index[str, None]):
    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace)
        self._due_at: dict[str, float] = {}

    def clear(self) -> None:
        super().clear()
        self._due_at = {}

    async def sweep(self) -> None:
        ids, unreadable = [], 0
        due_at: dict[str, float] = {}
        async for page in question_pages(self.namespace):
            ids += [each.id for each in page.items if each.state == "pending"]
            unreadable += len(page.skipped)
            for run_id, left_ms in time_to_answer(q.as_json() for q in page.items).items():
                due_at[run_id] = min(
                    time.monotonic() + left_ms / 1000, due_at.get(run_id, math.inf)
                )
        self.rows, self.unreadable, self._due_at = dict.fromkeys(ids), unreadable, due_at

    def left_ms(self, run_id: str) -> int | None:
        """The time until the run's first request expires."""
        due_at = self._due_at.get(run_id)
        return None if due_at is None else max(round((due_at - time.monotonic()) * 1000), 0)
