"""Writes a digest as one message that a person can act on."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from agents_sdk.wire import DEFAULT_NAMESPACE
from session_watchdog.notify.digest import (
    HUNG,
    LOSS,
    NAMES_MAX,
    OVER_BUDGET,
    WARNED,
    WOULD_ABORT,
    Digest,
    Group,
    Request,
)
from session_watchdog.notify.pending import Pending, shown_places
from session_watchdog.notify.text import inert
from session_watchdog.util.text import cut, printable

TITLE_MAX = 150
BODY_MAX = 3_000

# The worst first. Each has its wording for a heading, and for a list of counts.
_WORDS = {
    "abort_failed": ("{} session{} could not be freed", "could not be freed"),
    HUNG: ("{} session{} hung", "hung"),
    "session_lost": ("{} session{} lost", "lost with the process"),
    OVER_BUDGET: ("{} session{} aborted over budget", "aborted over budget"),
    WARNED: ("{} warning{}", "warned of"),
}
_RESOLUTIONS = {
    "session_aborted": "aborted",
    "step_recovered": "saved",
    "session_recovered": "recovered",
    "session_ended": "ended",
}


class Message(NamedTuple):
    title: str
    body: str
    kind: str
    """Apprise's type: `failure`, `warning`, `info` or `success`."""


@dataclass(frozen=True)
class Composer:
    namespace: str
    dashboard: str | None = None
    """Its root, with a trailing slash."""

    def compose(self, digest: Digest, pending: Pending, characters_max: int) -> Message:
        still_open = pending.open_by_place()
        names = shown_places([*digest.groups, *still_open])
        title = self.title(_headline(digest, names))
        # Many services count the title in.
        room = max(min(characters_max - len(title) - 2, BODY_MAX), 1)
        blocks = [notice.text for notice in digest.notices]
        blocks += self._groups(digest, still_open, names, urgent=True)
        blocks += map(self._request, digest.requests)
        if digest.more_requests:
            more = _many("{} more request{} for a decision", digest.more_requests)
            blocks.append(f"{more}: {self._command('requests')}")
        blocks += self._groups(digest, still_open, names, urgent=False)
        blocks += (f"{_asker(each)}: {each.key} was {each.answer}." for each in digest.answered)
        if digest.more_answered:
            blocks.append(_many("{} more request{} ended.", digest.more_answered))
        if elsewhere := sum(n for place, n in still_open.items() if place not in digest.groups):
            blocks.append(_many("Still open elsewhere: {} incident{}.", elsewhere))
        body = self._fitted(blocks, room, bool(digest.requests))
        return Message(title, body, _kind(digest, still_open, pending))

    def title(self, headline: str) -> str:
        where = "" if self.namespace == DEFAULT_NAMESPACE else f" ({inert(self.namespace, 64)})"
        return cut(f"Watchdog{where}: {headline}", TITLE_MAX)

    def _fitted(self, blocks: list[str], room: int, has_requests: bool) -> str:
        """Fits the body to `room` by dropping blocks from the end, then lines from the first."""
        rest = " and ".join(map(self._command, ["incidents", "requests"][: 1 + has_requests]))
        for kept in range(len(blocks), 0, -1):
            left_out = [f"… and {len(blocks) - kept} more: {rest}"] if kept < len(blocks) else []
            if len(body := "\n\n".join(blocks[:kept] + left_out)) <= room:
                return body
        first, *others = blocks[0].split("\n")
        body = cut(first, room)
        for line in others:
            if len(body) + 1 + len(line) <= room:
                body += f"\n{line}"
        return body

    def _groups(
        self, digest: Digest, still_open: Counter[str], names: dict[str, str], urgent: bool
    ) -> Iterator[str]:
        """The groups that still have open incidents if `urgent`, or else the others."""
        for place, group in sorted(digest.groups.items(), key=lambda each: _rank(each[1])):
            if bool(still_open[place]) == urgent:
                yield "\n".join(self._group(names[place], group, still_open[place]))

    def _group(self, place: str, group: Group, still_open: int) -> Iterator[str]:
        counts = group.counts
        worst, heading = _heading(counts)
        yield f"{heading} {place}"
        words = {what: word for what, (_, word) in _WORDS.items() if what != worst} | _RESOLUTIONS
        parts = [f"{counts[what]:,} {word}" for what, word in words.items() if what in counts]
        if spared := sum(counts.get(each, 0) for each in WOULD_ABORT.values()):
            parts.append(f"{spared:,} would have been aborted (observe mode)")
        if still_open:
            parts.append(f"{still_open:,} still open")
        yield f"Since {group.time}{': ' if parts else ''}{', '.join(parts)}."
        if worst:
            yield f"Cause: {_listed(group.reasons)}. {group.summary}"
        if worst and group.providers:
            yield f"Waiting for: {_listed(group.providers)}"
        yield f"Service: {_listed(group.services)}; session: {_listed(group.sessions)}"
        if worst and group.incident:
            yield self._command(f"show {group.incident}")
        if self.dashboard and group.incident:
            yield self._link(f"incidents/{group.incident}")

    def _request(self, request: Request) -> str:
        lines = [f"{_asker(request)} needs a decision: {request.key}"]
        if request.id:
            verbs = "requests", "approve", "deny"
            lines += (self._command(f"{verb} {request.id}") for verb in verbs)
            if self.dashboard:
                lines.append(self._link(f"requests/{request.id}"))
        return "\n".join(lines)

    def _command(self, words: str) -> str:
        if self.namespace != DEFAULT_NAMESPACE:
            words += f" --namespace {shlex.quote(printable(self.namespace))}"
        return f"session-watchdog {words}"

    def _link(self, page: str) -> str:
        return f"{self.dashboard}#/{page}?namespace={quote(self.namespace, safe='')}"


def _headline(digest: Digest, names: dict[str, str]) -> str:
    titles = [notice.title for notice in digest.notices]
    parts = [title for title in titles if title != LOSS][-1:]
    if digest.groups:
        worst, heading = _heading(totals := _totals(digest))
        places = [p for p, group in digest.groups.items() if not worst or worst in group.counts]
        if worst in WOULD_ABORT and totals[WOULD_ABORT[worst]] == totals[worst]:
            heading += " (would have been aborted)"
        parts.append(
            f"{heading} {names[places[0]] if len(places) == 1 else _shared(digest, places)}"
        )
    if count := len(digest.requests) + digest.more_requests:
        parts.append(_many("{} request{} for a decision", count))
    if count := len(digest.answered) + digest.more_answered:
        parts.append(_many("{} request{} ended", count))
    if LOSS in titles:
        parts.append(LOSS)
    return "; ".join(parts)


def _shared(digest: Digest, places: list[str]) -> str:
    """A provider's outage is one problem, however many lines call that provider."""
    first, *others = (digest.groups[each].providers for each in places)
    is_one = len(first) == 1 and all(each == first for each in others)
    return f"waiting for {first[0]}" if is_one else "in several places"


def _asker(request: Request) -> str:
    return f"Session {request.session} of {request.service}"


def _heading(counts: dict[str, int]) -> tuple[str | None, str]:
    """The worst kind of event, or None if all are resolutions, and a heading for it."""
    for what, (words, _) in _WORDS.items():
        if what in counts:
            return what, _many(words, counts[what])
    return None, _many("Resolved: {} incident{}", sum(counts.values()))


def _rank(group: Group) -> list[int]:
    return [-group.counts.get(what, 0) for what in _WORDS]


def _kind(digest: Digest, still_open: Counter[str], pending: Pending) -> str:
    """A pager may close its alarm on `success`, so that is kept for when nothing is wrong."""
    totals = _totals(digest)
    is_stuck = still_open and totals.keys() & {HUNG, "abort_failed"}
    if is_stuck or totals["session_lost"] or (digest.notices and pending.trouble):
        return "failure"
    # A resolution outranks minor events, or nothing would ever close the earlier alarm.
    ends_an_alarm = (
        sum(totals[what] for what in _RESOLUTIONS) > totals[HUNG]
        or digest.answered
        or any(notice.is_good for notice in digest.notices)
    )
    if ends_an_alarm and not (still_open or pending.trouble or digest.requests):
        return "success"
    is_bad = not all(notice.is_good for notice in digest.notices)
    return "warning" if is_bad or totals.keys() - _RESOLUTIONS.keys() or digest.requests else "info"


def _totals(digest: Digest) -> Counter[str]:
    return sum((Counter(group.counts) for group in digest.groups.values()), Counter[str]())


def _many(words: str, count: int) -> str:
    return words.format(f"{count:,}", "" if count == 1 else "s")


def _listed(names: list[str]) -> str:
    shown = names if len(names) < NAMES_MAX else [*names[: NAMES_MAX - 1], "…"]
    return ", ".join(shown) or "none"
