"""A summary of the events not yet sent to a target. Its size is bounded, however many they are."""

from dataclasses import dataclass, field
from typing import NamedTuple

GROUPS_MAX = 20
NAMES_MAX = 4
REQUESTS_MAX = 20
NOTICES_MAX = 5

ELSEWHERE = "at other lines"
LOSS = "alerts may have been lost"
HUNG, WARNED, OVER_BUDGET = "hung", "warned", "over_budget"
WOULD_ABORT = {HUNG: "would_abort", WARNED: "would_abort_over_budget"}
"""What is counted beside these, for a session that only observe mode spared."""


class News(NamedTuple):
    """One event about a session. Its text has been through `inert`."""

    what: str
    """`HUNG`, `WARNED`, `OVER_BUDGET`, or the type of an outcome."""
    place: str
    time: str
    session: str
    service: str
    reason: str
    summary: str
    incident: str
    provider: str = ""
    """The host, or else the model, that it waits for."""
    would_abort: bool = False


@dataclass
class Group:
    """The events of one place where sessions stuck."""

    time: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    sessions: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    summary: str = ""
    incident: str = ""
    providers: list[str] = field(default_factory=list)

    def add(self, news: News) -> None:
        self.time = self.time or news.time
        self.counts[news.what] = count = self.counts.get(news.what, 0) + 1
        if news.would_abort and (spared := WOULD_ABORT.get(news.what)):
            self.counts[spared] = self.counts.get(spared, 0) + 1
        # The example is the first, until there is one that could not be freed.
        if not self.summary or (news.what == "abort_failed" and count == 1):
            self.summary, self.incident = news.summary, news.incident
        for names, name in (
            (self.sessions, news.session),
            (self.services, news.service),
            (self.reasons, news.reason),
            (self.providers, news.provider),
        ):
            if name and len(names) < NAMES_MAX and name not in names:
                names.append(name)


@dataclass(frozen=True)
class Request:
    """A question for a person."""

    id: str
    session: str
    service: str
    key: str
    answer: str = ""
    """How it has ended, if it has."""


@dataclass(frozen=True)
class Notice:
    """A message about the watchdog itself."""

    title: str
    text: str
    is_good: bool = False


@dataclass
class Digest:
    groups: dict[str, Group] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    more_requests: int = 0
    answered: list[Request] = field(default_factory=list)
    more_answered: int = 0
    notices: list[Notice] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.groups or self.requests or self.answered or self.notices)

    def add(self, item: News | Request | Notice) -> None:
        if isinstance(item, News):
            has_room = item.place in self.groups or len(self.groups) < GROUPS_MAX
            place = item.place if has_room else ELSEWHERE
            if place not in self.groups:
                self.groups[place] = Group()
            self.groups[place].add(item)
        elif isinstance(item, Notice):
            self._add_notice(item)
        else:
            self._add_request(item)

    def _add_notice(self, notice: Notice) -> None:
        """When full, drops a repeat first, so that a flapping daemon cannot push out a loss."""
        self.notices.append(notice)
        if len(self.notices) > NOTICES_MAX:
            titles = [each.title for each in self.notices]
            del self.notices[next((i for i, t in enumerate(titles) if t in titles[i + 1 :]), 0)]

    def _add_request(self, request: Request) -> None:
        """A request's latest state replaces any earlier one."""
        for listed in self.requests, self.answered:
            listed[:] = (each for each in listed if each.id != request.id)
        listed = self.answered if request.answer else self.requests
        if len(listed) < REQUESTS_MAX:
            listed.append(request)
        elif request.answer:
            self.more_answered += 1
        else:
            self.more_requests += 1
