"""Keeps open incidents in line with the silences, as these begin and end.

The leader marks each event that a silence covers as it enters the log. So every reader of the log
agrees on what was silenced, however late it reads.
"""

import asyncio
from contextlib import suppress

from agents_sdk.wire import Json
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.domain import events
from session_watchdog.domain.silences import Silence
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.incidents import Incident, open_incident_pages
from session_watchdog.store.leader import NotLeader

_RETRY_SECONDS = 0.2


class Silencer:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    async def run(self) -> None:
        changed = self._scanner.silences.changed
        while True:
            await changed.wait()
            changed.clear()
            try:
                with suppress(NotLeader):  # The next term starts with a sweep.
                    await self.sweep()
            except REDIS_ERRORS:
                await asyncio.sleep(_RETRY_SECONDS)
                changed.set()

    async def sweep(self) -> None:
        scanner = self._scanner
        if (term := scanner.leadership.term) is None:
            return
        async for page in open_incident_pages(term.namespace):
            changes: dict[str, Silence | Json] = {}
            for incident in page.items:
                silence = scanner.silences.in_force.covering(incident.base)
                if (silence and silence.id) != incident.silence_id:
                    changes[incident.id] = silence or _still_open(incident)
            if changes:
                await term.mark_silenced(changes)
                scanner.events_appended.set()


def _still_open(incident: Incident) -> Json:
    failure = incident.event("abort_failed")
    summary = failure.get("summary", incident.summary)
    return events.head(
        "silence_ended",
        f"Its silence has ended, and the incident is still open. {summary}",
        suggestedAction=events.RESTART if failure else events.INVESTIGATE,
    )
