"""How the leases have changed since the last beat."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Item = Sequence[Any]


class LeaseChanges:
    """Numbers and text alone. Lists that piled up here would set off the host's collector."""

    def __init__(self, stored: Iterable[int] = ()) -> None:
        """`stored` are the runs that Redis has. Each is closed, unless it is filed again."""
        self._filed = set(stored)
        self._closed = set(self._filed)
        self._deadlines: dict[int, int | None] = dict.fromkeys(sorted(self._filed))
        self.overdue: set[int] = set()
        self.records: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._deadlines)

    def file(self, number: int, deadline_ms: int | None, record: str, is_overdue: bool) -> None:
        self._deadlines[number], self.records[number] = deadline_ms, record
        self._closed.discard(number)
        (self.overdue.add if is_overdue else self.overdue.discard)(number)

    def renew(self, number: int, deadline_ms: int | None) -> None:
        self._deadlines[number] = deadline_ms

    def close(self, number: int) -> None:
        self.records.pop(number, None)
        if number in self._filed:
            self._deadlines[number] = None
            self._closed.add(number)
        else:
            self._deadlines.pop(number, None)

    def take(self, clock_ms: int) -> Iterator[Item]:
        """For the beat that carries this clock. Nothing may change until all have been taken."""
        for number, deadline_ms in self._deadlines.items():
            if number in self._closed:
                self._filed.discard(number)
                yield ["close", str(number)]
            elif (record := self.records.get(number)) is None:
                yield ["renew", str(number), deadline_ms]
            else:
                self._filed.add(number)
                # In a burst the clock waits for leases yet to be reviewed. Known stalls need not.
                if deadline_ms is not None and number in self.overdue:
                    deadline_ms = min(deadline_ms, clock_ms)
                yield ["run", str(number), deadline_ms, record]
        self._deadlines, self.records, self._closed, self.overdue = {}, {}, set(), set()
