"""The list that `incidents` prints, grouped by the line where the sessions stuck."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

import click

from agents_sdk.wire import Json
from session_watchdog.cli.views.incident import outcome_of
from session_watchdog.cli.views.layout import GAP, shown, span
from session_watchdog.domain.places import Place, place_of, short_names
from session_watchdog.util.text import count

_GROUPS_MAX = 20
_ROWS_A_GROUP_MAX = 3


def print_groups(incidents: list[Json], unfold: bool) -> None:
    """`incidents` come latest first. That order stays, except that open ones go ahead."""
    by_place: dict[Place, list[Json]] = {}
    for each in sorted(incidents, key=lambda each: each["state"] != "open"):
        by_place.setdefault(place_of(each), []).append(each)
    names = short_names(by_place)
    groups = [(shown(names[place]), members) for place, members in by_place.items()]
    lines: list[str] = []
    now = datetime.now(UTC)
    for place, members in groups if unfold else groups[:_GROUPS_MAX]:
        lines += *_group(place, members, now, unfold), ""
    if not unfold and (rest := groups[_GROUPS_MAX:]):
        hidden = count(sum(len(members) for _, members in rest), "incident")
        lines += f"… {hidden} in {count(len(rest), 'more group')} (--all)", ""
    still_open = sum(each["state"] == "open" for each in incidents)
    total = f"{count(len(incidents), 'incident')}, {still_open} open."
    lines.append(click.style(f"{total} See one with `session-watchdog show ID`.", dim=True))
    click.echo("\n".join(lines))


def _group(place: str, members: list[Json], now: datetime, unfold: bool) -> list[str]:
    outcomes = _counted(outcome_of(each)[0] for each in members)
    if silenced := sum(bool(each["silenced"]) for each in members):
        outcomes += f"; {silenced} silenced"
    kinds = _names(each["reason"] for each in members), _names(each["service"] for each in members)
    lines = [
        click.style(place, bold=True) + f"  {count(len(members), 'incident')}: {outcomes}",
        click.style(f"  {kinds[0]} in {kinds[1]}", dim=True),
    ]
    listed = members if unfold else members[:_ROWS_A_GROUP_MAX]
    for each in listed:
        word, colour = outcome_of(each)
        cells = (
            click.style(each["incidentId"], fg="cyan"),
            f"{_ago(each['time'], now):>10}",
            click.style(f"{word:<12}", fg=colour),
            shown(each["sessionId"]) + click.style("  silenced", dim=True) * bool(each["silenced"]),
        )
        lines.append("  " + (" " * GAP).join(cells))
    if len(members) > len(listed):
        lines.append(click.style(f"  … {len(members) - len(listed)} more (--all)", dim=True))
    return lines


def _counted(words: Iterable[str]) -> str:
    return ", ".join(f"{number} {word}" for word, number in Counter(words).most_common())


def _names(values: Iterable[str | None]) -> str:
    names = [shown(name) for name, _ in Counter(values).most_common()]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _ago(time: str, now: datetime) -> str:
    try:
        seconds = (now - datetime.fromisoformat(time)).total_seconds()
    except (ValueError, TypeError):
        return "-"
    return f"{span(max(seconds, 0) * 1000)} ago"
