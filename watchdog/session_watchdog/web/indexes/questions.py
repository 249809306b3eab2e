"""The ids of the requests that still wait for a person, oldest first."""

from session_watchdog.store.questions import question_pages
from session_watchdog.web.indexes.index import Index


class QuestionIndex(Index[str, None]):
    async def sweep(self) -> None:
        ids, unreadable = [], 0
        async for page in question_pages(self.namespace):
            ids += [each.id for each in page.items if each.state == "pending"]
            unreadable += len(page.skipped)
        self.rows, self.unreadable = dict.fromkeys(ids), unreadable
