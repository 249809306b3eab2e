"""Turns events and the status into digest items, and tracks what is still open. It does no I/O."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache

from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain.events import FINAL_SUMMARIES, RESTART, WARNING_TYPES
from session_watchdog.domain.places import Place, folder_of, short_names
from session_watchdog.mqtt.status import Status
from session_watchdog.notify.digest import HUNG, LOSS, OVER_BUDGET, WARNED, News, Notice, Request
from session_watchdog.notify.text import inert
from session_watchdog.subscriber.event import Event

OPEN_MAX = 20_000
_NAME_MAX = 60
_PLACE_MAX = 160
_SUMMARY_MAX = 300
# Not reported: a person ordered the first, and the parent's own incident covers the second.
_UNREPORTED_REASONS = "operator", "parent_aborted"
_UNCOUNTED = ""
"""The place of an entry that only prevents a repeat, and does not count as an open incident."""

_inert = lru_cache(maxsize=256)(inert)  # A burst repeats nearly all of its text.


@dataclass
class Pending:
    open: OrderedDict[str, str] = field(default_factory=OrderedDict)
    """The place of each incident or request that was reported and has not ended."""
    trouble: str = ""
    """The last problem of the watchdog itself that was reported."""

    def open_by_place(self) -> Counter[str]:
        return Counter(place for place in self.open.values() if place != _UNCOUNTED)

    def news_of(self, event: Event) -> News | Request | None:
        incident = _id(event.incident_id)
        if event.type in ("input_needed", "input_answered", "input_expired"):
            return self._request(event)
        if event.silenced_by and not (event.type in FINAL_SUMMARIES and incident in self.open):
            return None
        if event.silenced_by and event.type == "session_lost":
            # Whoever was told of a hang is told that it is over, but is not paged again.
            del self.open[incident]
            return _news("session_ended", event)
        if event.type == "silence_ended":
            has_failed = event.suggested_action == RESTART
            if event.reason in _UNREPORTED_REASONS and not has_failed:
                return None
            news = _news("abort_failed" if has_failed else HUNG, event)
            self._remember(incident, news.place)
            return news
        if event.type in WARNING_TYPES:
            return _news(WARNED, event)
        if event.type in ("deadlock_detected", "abort_failed"):
            is_known, news = incident in self.open, _news(event.type, event)
            self._remember(incident, news.place)
            if event.type == "abort_failed":
                return news
            # After Redis loses data, the same verdict is made again.
            return None if is_known else news._replace(what=HUNG)
        if event.type not in FINAL_SUMMARIES:
            return None
        if self.open.pop(incident, None) is None and event.type != "session_lost":
            if event.reason in _UNREPORTED_REASONS:
                return None
            if event.reason == "budget_exhausted":
                return _news(OVER_BUDGET, event)
        return _news(event.type, event)

    def _request(self, event: Event) -> Request | None:
        id, answer = _id(event.request_id), ""
        if event.type == "input_needed":
            if id in self.open:
                return None
            self._remember(id, _UNCOUNTED)
        else:
            self.open.pop(id, None)
            verb = "approved" if event.approved else "denied"
            answer = f"{verb} by {_name(event.answered_by) or 'someone'}"
            if event.type == "input_expired":
                answer = "not answered in time"
        session, service, key = map(_name, (event.session_id, event.service, event.stagnant_step))
        return Request(id, session, service, key, answer)

    def _remember(self, id: str, place: str) -> None:
        if id:
            self.open[id] = place
        if len(self.open) > OPEN_MAX:
            self.open.popitem(last=False)

    def notice_of_loss(self, event: Event) -> Notice:
        """Stops counting the open incidents, since their final events may have been lost."""
        text = f"{_time(event.time)}: {inert(event.summary, _SUMMARY_MAX)}"
        if self.open_by_place():
            text += " Incidents that were open may get no resolution."
        self.open = OrderedDict.fromkeys(self.open, _UNCOUNTED)
        return Notice(LOSS, text)

    def notice_of_trouble(self, trouble: "Trouble | None", now: datetime) -> Notice | None:
        title = trouble.title if trouble else ""
        if title == self.trouble:
            return None
        self.trouble = title
        if trouble is None:
            return Notice("the watchdog is online again", f"{_time(now)}: It is online.", True)
        return Notice(title, f"{_time(now)}: {trouble.text}")


@dataclass(frozen=True)
class Trouble:
    title: str
    text: str


def trouble_of(status: Status | None) -> Trouble | None:
    """What is wrong with the watchdog, if anything. No status means no connection to the broker."""
    if status is None:
        text = "There is no connection to the MQTT broker, so the watchdog's state is unknown."
        return Trouble("the broker cannot be reached", text)
    if status.state == "online":
        return None
    summary = inert(status.summary or "No daemon has announced itself.", _SUMMARY_MAX)
    if status.state == "degraded":
        return Trouble(f"the watchdog is degraded ({_name(status.reason)})", summary)
    return Trouble("the watchdog is offline", f"{summary} No hang is being found or freed.")


def _news(what: str, event: Event) -> News:
    return News(
        what,
        _place(event),
        _time(event.time),
        _name(event.session_id),
        _name(event.service),
        _name(event.reason),
        _inert(event.summary, _SUMMARY_MAX),
        _id(event.incident_id),
        _name(event.peer or event.model),
        event.would_abort,
    )


def shown_places(places: Iterable[str]) -> dict[str, str]:
    """Names each place, with its folder only where two would otherwise look the same."""
    parsed = {each: Place(*each.removeprefix("at ").split("\n", 1)) for each in places}
    names = short_names(parsed.values())
    return {each: f"at {names[p]}" if p.folder else each for each, p in parsed.items()}


def _place(event: Event) -> str:
    """The place in words, with the folder of its file on a second line."""
    if event.stuck_at:
        folder = _inert(folder_of(event.stuck_file)[-_PLACE_MAX:], 2 * _PLACE_MAX)
        return f"at {_inert(event.stuck_at, _PLACE_MAX)}" + (f"\n{folder}" if folder else "")
    if event.reason == "process_silent":
        return f"on host {_name(event.host)}"
    return f"in step {_name(event.stagnant_step)}" if event.stagnant_step else "at no known line"


def _name(text: str | None) -> str:
    return _inert(text, _NAME_MAX) if text else ""


def _id(text: str | None) -> str:
    """It goes into commands and links, so one that is not letters and digits is left out."""
    try:
        return records.token(text or "", "id")
    except BadRecord:
        return ""


def _time(moment: datetime | None) -> str:
    is_usable = moment is not None and moment.tzinfo is UTC
    return f"{moment if is_usable else datetime.now(UTC):%b %d %H:%M:%S} UTC"
