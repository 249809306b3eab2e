"""Snapshots that Redis has yet to get, and how they are cut into pieces. It does no I/O."""

import re
from collections import deque
from dataclasses import dataclass

from agents_sdk.wire import PROTOCOL_VERSION, Json, encode

SNAPSHOT_BYTES_QUEUED_MAX = 64 << 20
_PIECES_A_CALL_MAX = 100
# Redis refuses a whole call for one bad piece, so no text from a command may make one.
_SNAPSHOT_ID = re.compile("[0-9A-Za-z]{1,64}")
_REPORT_BYTES_MAX = 1 << 20

Arguments = list[bytes | str | int]


@dataclass(frozen=True, slots=True)
class _Upload:
    id: str
    snapshot: bytes
    report: bytes


class Uploads:
    def __init__(self, holder_id: str) -> None:
        self._holder_id = holder_id
        self._queue: deque[_Upload] = deque()
        self._bytes = 0
        self._offset = 0
        """How much Redis holds of the first."""
        self.put_off: set[str] = set()
        """Incidents that Redis has yet to hear of. Their snapshots must not come first."""

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, report: Json, snapshot_id: str, snapshot: str) -> bool:
        """Returns False if too many snapshots are waiting already."""
        if not _SNAPSHOT_ID.fullmatch(snapshot_id):
            raise ValueError("A snapshot's id must be 1 to 64 letters and digits.")
        content = snapshot.encode(errors="replace")
        if self._bytes + len(content) > SNAPSHOT_BYTES_QUEUED_MAX:
            return False
        self._bytes += len(content)
        text = encode(report).encode(errors="replace")[:_REPORT_BYTES_MAX]
        self._queue.append(_Upload(snapshot_id, content, text))
        return True

    def next_call(self, room: int) -> Arguments | None:
        """The arguments for upload.lua, with about `room` bytes. `hear` must get the reply."""
        pieces: Arguments = []
        offset = self._offset
        for each in self._queue:
            if room <= 0 or len(pieces) >= 5 * _PIECES_A_CALL_MAX or each.id in self.put_off:
                break
            piece = each.snapshot[offset : offset + room]
            report = each.report if offset + len(piece) == len(each.snapshot) else b""
            pieces += each.id, len(each.snapshot), offset, piece, report
            room, offset = room - len(piece) - len(report), 0
        return [PROTOCOL_VERSION, self._holder_id, *pieces] if pieces else None

    def hear(self, done: int, held: int) -> None:
        for _ in range(min(done, len(self._queue))):
            self._bytes -= len(self._queue.popleft().snapshot)
        self._offset = held if self._queue and held < len(self._queue[0].snapshot) else 0

    def give_up(self) -> list[bytes]:
        """Returns the report of each snapshot that will now never be sent."""
        reports = [each.report for each in self._queue]
        self.hear(len(reports), 0)
        return reports
