"""Takes the relay's place when there is no broker: every event counts as sent at once.

Otherwise the whole log would look like a backlog, which is never trimmed and raises alarms.
"""

import asyncio
from contextlib import suppress

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.event_log import log_position, refused_events
from session_watchdog.store.leader import NotLeader
from session_watchdog.util.tasks import wait_at_most

_GAP_SECONDS = 0.02
_ROUND_SECONDS = 1.0


async def mark_all_sent(scanner: Scanner) -> None:
    while True:
        scanner.events_appended.clear()
        if term := scanner.leadership.term:
            with suppress(NotLeader, BadRecord, *REDIS_ERRORS):  # The scanner says why.
                position = await log_position(term.namespace)
                # A broker that was used before may have left some.
                refused = await refused_events(term.namespace, position.seq)
                if position.sent < position.seq or refused:
                    await term.mark_sent(position.seq, settled=refused)
        await asyncio.sleep(_GAP_SECONDS)
        await wait_at_most(_ROUND_SECONDS, scanner.events_appended)
