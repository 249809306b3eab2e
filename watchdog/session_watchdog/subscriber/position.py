"""A subscriber's position in the event log. It drops duplicates and finds gaps, with no I/O."""

from collections import OrderedDict, deque
from collections.abc import Mapping

from agents_sdk.wire import Json
from session_watchdog.domain import events

EPOCHS_MAX = 100
IDS_MAX = 20_000

_LOST = "history_lost"


class Position:
    def __init__(self, since: int | None) -> None:
        self.since = since
        self.epoch: str | None = None
        """The latest event's epoch: a random id, which changes when Redis loses data."""
        self.reached: OrderedDict[str, int] = OrderedDict()
        """For each epoch, the `seq` up to which all is delivered or declared lost."""
        self.ready: deque[Json] = deque()
        """Events that wait for `Subscription.__anext__`."""
        self._epochs_by_id: OrderedDict[str, str] = OrderedDict()

    def resume(self, reached: Mapping[str, int]) -> None:
        """Starts from a saved position. If that is empty there was no log yet, so all is new."""
        self.reached.update(reached)
        self.epoch, self.since = next(reversed(self.reached.items()), (None, 0))

    def lacks(self, epoch: str, seq: int) -> bool:
        """Whether an event up to this one may be missing."""
        return epoch not in self.reached or seq > self.reached[epoch]

    def admit(self, event: Json) -> None:
        epoch, seq = event["epoch"], event["seq"]
        if epoch not in self.reached:
            self._begin(epoch, seq - 1, is_announced=event["type"] == _LOST)
        if seq <= self.reached[epoch]:
            return
        self.give_up_to(epoch, seq - 1)
        self.reached[epoch] = seq
        self.epoch = self.epoch or epoch
        # After Redis loses data, an event may be made again with the same id and a new number.
        if self._epochs_by_id.setdefault(event["id"], epoch) == epoch:
            self.ready.append(event)
        if len(self._epochs_by_id) > IDS_MAX:
            self._epochs_by_id.popitem(last=False)

    def skip(self, epoch: str, seq: int) -> None:
        """Skips a corrupt log entry without reporting a gap."""
        if self.reached.get(epoch) == seq - 1:
            self.reached[epoch] = seq
        elif self.epoch is None and self.since == seq - 1:
            self.since = seq

    def give_up_to(self, epoch: str, seq: int) -> None:
        """Gives up on the missing events up to `seq`, and reports them as `history_lost`."""
        if epoch not in self.reached:
            self._begin(epoch, seq, is_announced=False)
        first = self.reached[epoch] + 1
        if seq >= first:
            self.reached[epoch] = seq
            which = f"event {seq}" if seq == first else f"events {first} to {seq}"
            summary = f"This subscriber missed {which}, and Redis could not fill the gap."
            self._report_loss(epoch, seq, seq - first + 1, summary)

    def restart(self, epoch: str) -> None:
        """Starts from 0, because `since` is past the log's end and so belongs to a lost log."""
        summary = f"The event log has begun again since event {self.since}, so some may be lost."
        self._report_loss(epoch, 0, None, summary)
        self.since = 0

    def _begin(self, epoch: str, before: int, is_announced: bool) -> None:
        if self.epoch is not None and not is_announced:
            self._report_loss(
                epoch, before, None, "Redis lost data, so events may have been missed."
            )
        if self.epoch is None and self.since is not None:
            if before < self.since:
                self.restart(epoch)
            before = self.since
        self.epoch, self.reached[epoch] = epoch, before
        if len(self.reached) > EPOCHS_MAX:
            self.reached.popitem(last=False)

    def _report_loss(self, epoch: str, seq: int, missed: int | None, summary: str) -> None:
        envelope = {"id": f"{epoch}.{seq}.missed.{_LOST}", "epoch": epoch, "seq": seq}
        head = events.head(_LOST, summary, missed=missed)
        self.ready.append(
            {"schemaVersion": events.SCHEMA_VERSION, **envelope, **head, **events.base()}
        )
