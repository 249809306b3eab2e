"""The list that `incidents` prints, grouped by the line or the provider that they stuck on."""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

import click

from agents_sdk.wire import Json
from session_watchdog.cli.views.incident import outcome_of
from session_watchdog.cli.views.layout import GAP, shown, span
from session_watchdog.domain.periods import BARS, Axis, Period, milliseconds
from session_watchdog.domain.places import Place, common_providers, place_of, short_names
from session_watchdog.util.text import count

_GROUPS_MAX = 20
_ROWS_A_GROUP_MAX = 3
_HEIGHTS = "·▁▂▃▄▅▆▇█"


def print_groups(incidents: list[Json], period: Period, unfold: bool) -> None:
    """`incidents` come latest first. That order stays, except that open ones go ahead."""
    by_place: dict[Place, list[Json]] = {}
    providers = common_providers((place_of(it), it["peer"], it["model"]) for it in incidents)
    for each in sorted(incidents, key=lambda each: each["state"] != "open"):
        provider = each["peer"] or each["model"]
        place = Place(f"Waiting for {provider}") if provider in providers else place_of(each)
        by_place.setdefault(place, []).append(each)
    names = short_names(by_place)
    groups = [(shown(names[place]), members) for place, members in by_place.items()]
    now = datetime.now(UTC)
    lines = _chart(incidents, period, now) if period else []
    for name, members in groups if unfold else groups[:_GROUPS_MAX]:
        lines += *_group(name, members, now, unfold), ""
    if not unfold and (rest := groups[_GROUPS_MAX:]):
        hidden = count(sum(len(members) for _, members in rest), "incident")
        lines += f"… {hidden} in {count(len(rest), 'more group')} (--all)", ""
    still_open = sum(each["state"] == "open" for each in incidents)
    total = f"{count(len(incidents), 'incident')}, {still_open} open."
    lines.append(click.style(f"{total} See one with `session-watchdog show ID`.", dim=True))
    click.echo("\n".join(lines))


def _chart(incidents: list[Json], period: Period, now: datetime) -> list[str]:
    times = [milliseconds(each["time"]) for each in incidents]
    axis = Axis.over(times, period, round(now.timestamp() * 1000))
    counts = Counter(map(axis.bar_of, times))
    bars = [counts[bar] for bar in range(BARS)]
    if not (peak := max(bars)):
        return []
    start, end = (
        f"{datetime.fromtimestamp(max(axis.start_ms + bar * axis.step_ms, 0) / 1000):%b %d %H:%M}"
        for bar in (0, BARS)
    )
    legend = f"peak: {peak} in {span(axis.step_ms)}".center(BARS - len(start) - len(end))
    heights = (math.ceil(each / peak * (len(_HEIGHTS) - 1)) for each in bars)
    return [
        "".join(_HEIGHTS[it] for it in heights),
        click.style(start + legend + end, dim=True),
        "",
    ]


def _group(place: str, members: list[Json], now: datetime, unfold: bool) -> list[str]:
    outcomes = _counted(outcome_of(each)[0] for each in members)
    if silenced := sum(bool(each["silenced"]) for each in members):
        outcomes += f"; {silenced} silenced"
    kinds = _names(each["reason"] for each in members), _names(each["service"] for each in members)
    lines = [
        click.style(place, bold=True) + f"  {count(len(members), 'incident')}: {outcomes}",
        click.style(f"  {kinds[0]} in {kinds[1]}", dim=True),
    ]
    places = [place_of(each).name for each in members]
    details = {
        "host": [each["peer"] for each in members if each["peer"]],
        "model": [each["model"] for each in members if each["model"]],
        "at": places if len(set(places)) > 1 else [],
    }
    if known := [f"{word} {_names(values)}" for word, values in details.items() if values]:
        lines.append(click.style(f"  {'; '.join(known)}", dim=True))
    if spared := sum(each["wouldAbort"] for each in members):
        lines.append(click.style(f"  observe mode: {spared} would have been aborted", fg="yellow"))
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
