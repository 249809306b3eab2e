"""What Redis has yet to hear, and how it is cut into numbered chunks."""

import json
import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from agents_sdk._keeper.beating.lease_changes import Item, LeaseChanges
from agents_sdk._keeper.beating.uploads import Uploads
from agents_sdk.wire import PROTOCOL_VERSION, Json, encode

CHUNK_ITEMS_MAX = 250
# Each chunk is a sign of life, so even on a slow link it must arrive well within a lease.
CHUNK_CHARACTERS_MAX = 32 << 10
REPORTS_QUEUED_MAX = 50_000
WARNINGS_QUEUED_MAX = 10_000
ENDED_QUEUED_MAX = 10_000
_SERIES_A_BEAT_MAX = 50
_ITEM_CHARACTERS = 24

# No chunk has this number, so Redis answers a chunk that claims to follow it with `resend`.
_NO_CHUNK = -1
# Redis refuses a whole chunk for one bad item, so no text from a command may make one.
_TEXT_MAX = 1 << 20
_NUMBER = re.compile("[0-9]{1,64}")

Series = tuple[str, str | None]
"""What a histogram measures, and of which step."""


@dataclass(frozen=True)
class Chunk:
    number: int
    text: str
    is_empty: bool
    irreplaceable: list[Item]
    """The items that cannot be made anew, should Redis ask for everything again."""
    filed: list[int]
    closed: list[int]


class Outbox:
    """Only the latest state of a run is kept, so an outage of any length takes bounded memory."""

    def __init__(self, holder_id: str, hello: Json) -> None:
        self._holder_id = holder_id
        self._hello: Json | None = hello
        self._about = hello
        self._number = self._after = 0
        self._leases = LeaseChanges()
        self._waits: dict[int, Item] = {}
        self._ended: deque[Item] = deque(maxlen=ENDED_QUEUED_MAX)
        self._samples: dict[Series, Counter[str]] = {}
        self._acks: dict[str, None] = {}
        self._reports: deque[Item] = deque()
        # Apart, since these pile up in an outage and must not crowd out an incident's outcome.
        self._warnings: deque[Item] = deque(maxlen=WARNINGS_QUEUED_MAX)
        self._has_dropped_report = False
        self._may_ask_at_ms = -math.inf
        self.uploads = Uploads(holder_id)
        self._openings: dict[str, str] = {}
        """Each `opened` report that Redis has yet to acknowledge, and its incident."""
        self.chunks: deque[Chunk] = deque()
        """The beats under way. Each chunk is sent again until Redis has acknowledged it."""
        self.is_urgent = True
        self.policy_digest: str | None = None
        """Set to ask for the daemon's policy, unless it is this one."""

    @property
    def has_news(self) -> bool:
        queues = self._leases, self._waits, self._acks, self._samples
        return any((*queues, *self._backlogs))

    @property
    def _backlogs(self) -> tuple[deque[Item], ...]:
        return self._reports, self._warnings, self._ended

    @property
    def is_worth_flushing(self) -> bool:
        return self.has_news or not all(chunk.is_empty for chunk in self.chunks)

    @property
    def has_new_records(self) -> bool:
        return bool(self._leases.records)

    @property
    def has_new_stalls(self) -> bool:
        return bool(self._leases.overdue)

    def file(
        self, number: int, deadline_ms: int | None, record: str, is_overdue: bool = False
    ) -> None:
        self._leases.file(number, deadline_ms, record, is_overdue)
        self.is_urgent |= len(self._leases) >= CHUNK_ITEMS_MAX

    def renew(self, number: int, deadline_ms: int | None) -> None:
        self._leases.renew(number, deadline_ms)
        self.is_urgent |= len(self._leases) >= CHUNK_ITEMS_MAX

    def file_waits(self, number: int, waits: str | None) -> None:
        self._waits[number] = ["waits", str(number), waits]
        self.is_urgent = True

    def close(self, number: int, session_id: str | None) -> None:
        self._waits.pop(number, None)
        self._leases.close(number)
        if session_id is not None:
            self._ended.append(("ended", session_id))
        self.is_urgent = True

    def end(self, session_ids: Iterable[str]) -> None:
        """For runs that were never filed."""
        self._ended.extend([("ended", each) for each in session_ids if each])
        self.is_urgent = True

    def count(self, series: Series, bucket: int, times: int) -> None:
        self._samples.setdefault(series, Counter())[str(bucket)] += times

    def acknowledge(self, command_id: str) -> None:
        if not isinstance(command_id, str):
            raise TypeError("A command's id must be text.")
        if len(self._acks) < REPORTS_QUEUED_MAX:  # Or else it comes again, and is answered then.
            self._acks[command_id[:_TEXT_MAX]] = None
        self.is_urgent = True

    def report(self, report: Json) -> None:
        queue = self._warnings if report["kind"] == "warning" else self._reports
        queue.append(("report", text := encode(report)[:_TEXT_MAX]))
        if report["kind"] == "opened":
            self._openings[text] = report["incident"]
            self.uploads.put_off.add(report["incident"])
        self._trim_reports()
        self.is_urgent = True

    def _trim_reports(self) -> None:
        while len(self._reports) > REPORTS_QUEUED_MAX:
            self._forget_opening(self._reports.popleft())
            self._has_dropped_report = True

    def _forget_opening(self, item: Item) -> None:
        if self._openings and item[1] in self._openings:
            self.uploads.put_off.discard(self._openings.pop(item[1]))

    def upload(self, report: Json, snapshot_id: str, snapshot: str) -> bool:
        """Returns False if too many snapshots are waiting already."""
        return self.uploads.add(report, snapshot_id, snapshot)

    def give_up_uploads(self, problem: str) -> None:
        for text in self.uploads.give_up():
            self.report({**json.loads(text), "error": problem})

    def delivered(self) -> None:
        """Redis has applied the first chunk."""
        for item in self.chunks.popleft().irreplaceable:
            self._forget_opening(item)

    def beat(self, clock_ms: int, only_leases: bool = False, wants_inbox: bool = True) -> None:
        """Starts a beat that vouches, as of `clock_ms`, for every lease that it leaves out."""
        if self._has_dropped_report and not self._reports and clock_ms >= self._may_ask_at_ms:
            # The answer lists the incidents that Redis has open, and each then gets its outcome.
            # Those may overflow the queue again, so the question is not asked in a tight loop.
            self._has_dropped_report, self._after = False, _NO_CHUNK
            self._may_ask_at_ms = clock_ms + self._about["leaseMs"]
        others = [*self._waits.values(), *(() if only_leases else self._from_backlogs())]
        self._waits = {}
        self._cut(chain(self._leases.take(clock_ms), others), clock_ms, wants_inbox)
        self.is_urgent = self.has_news

    def _from_backlogs(self) -> list[Item]:
        items: list[Item] = []
        # Leases cannot wait for a later beat, but these can, and a backlog must not hold leases up.
        for command_id in list(islice(self._acks, 4 * CHUNK_ITEMS_MAX)):
            del self._acks[command_id]
            items.append(["ack", command_id])
        for queue in self._backlogs:
            items.extend(queue.popleft() for _ in range(min(len(queue), 4 * CHUNK_ITEMS_MAX)))
        for series in list(islice(self._samples, _SERIES_A_BEAT_MAX)):
            items.append(["samples", *series, self._samples.pop(series)])
        return items

    def _cut(self, items: Iterator[Item], clock_ms: int, wants_inbox: bool) -> None:
        item, is_last = next(items, None), False
        while not is_last:
            part: list[Item] = []
            size = 0
            while item is not None and len(part) < CHUNK_ITEMS_MAX:
                # Whatever an item holds that can be long comes last in it.
                size += _ITEM_CHARACTERS + (len(item[-1]) if isinstance(item[-1], str) else 0)
                if part and size > CHUNK_CHARACTERS_MAX:
                    break
                part.append(item)
                item = next(items, None)
            is_last = item is None
            self._number += 1
            chunk: Json = {
                "v": PROTOCOL_VERSION,
                "holder": self._holder_id,
                "number": self._number,
                "after": self._after,
                "items": part,
            }
            if self._hello is not None:
                chunk["hello"], self._hello = self._hello, None
            if is_last:
                chunk["clock"] = clock_ms
            if not (is_last and wants_inbox):
                chunk["inbox"] = False
            if self.policy_digest is not None:
                chunk["policy"] = self.policy_digest
            self._after = self._number
            # One lone surrogate, say in the host's name, would make the chunk unsendable for ever.
            text = encode(chunk).encode(errors="replace").decode()
            irreplaceable = [each for each in part if each[0] in ("report", "ended")]
            filed = [int(each[1]) for each in part if each[0] == "run"]
            closed = [int(each[1]) for each in part if each[0] == "close"]
            self.chunks.append(Chunk(self._number, text, not part, irreplaceable, filed, closed))
            part.clear()  # Before the next is made, for the collector's sake.

    def start_over(self, stored_number: int, stored_runs: Iterable[str]) -> None:
        """Redis has forgotten. The caller must now file every run that is open."""
        for chunk in reversed(self.chunks):
            for item in reversed(chunk.irreplaceable):
                if item[0] == "report":
                    self._reports.appendleft(item)
                else:
                    self._ended.appendleft(item)
        self._trim_reports()
        self.chunks.clear()
        self._hello, self._after = self._about, stored_number
        self._number = max(self._number, stored_number)
        stored = sorted(int(run) for run in stored_runs if _NUMBER.fullmatch(run))
        self._leases = LeaseChanges(stored)
        self._waits = {number: ["waits", str(number), None] for number in stored}
        self.is_urgent = True
