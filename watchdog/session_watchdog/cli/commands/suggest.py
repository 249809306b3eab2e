"""`suggest`: limits that healthy runs would have kept."""

import math
from itertools import groupby

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.filters import Names, any_of, either
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.layout import Lines, display, shown, span, text
from session_watchdog.config.settings import Settings
from session_watchdog.domain.suggestions import SAMPLES_MIN, Histogram, suggested_seconds
from session_watchdog.store.client import Namespace
from session_watchdog.store.histograms import forget_histograms, read_histograms

_LIMITS = {"gap": "idle", "duration": "timeout"}
_HEADINGS = "OF", "SAMPLES", "P50", "P99", "LONGEST", "SUGGESTED"


@click.command()
@any_of("service", "NAME", "Only this service.")
@click.option("--reset", is_flag=True, help="Forget the samples, as after a change of model.")
@common.json_option
@with_settings
def suggest(settings: Settings, services: Names, reset: bool, as_json: bool) -> None:
    """Propose limits from what healthy runs needed.

    Each is a round number that is at least twice the longest sample. Run the daemon with --observe
    until there are enough samples, then set the limits in your code.
    """

    async def read(namespace: Namespace) -> list[Histogram]:
        found, skipped = await read_histograms(namespace)
        common.warn_skipped(skipped)
        chosen = {
            name: each for name, each in found.items() if not services or each.service in services
        }
        if reset:
            await forget_histograms(namespace, list(chosen))
        return list(chosen.values())

    histograms = common.with_redis(settings, read)
    rows = [_row(each) for each in histograms if each.measure in _LIMITS]
    rows.sort(key=lambda row: (row["service"] or "", row["step"] or "", row["limit"]))
    which = f" of service {either(services)}" if services else ""
    if as_json:
        common.echo_array(rows)
    elif reset:
        click.echo(f"Forgot the samples{which} in namespace {settings.namespace!r}.")
    elif rows:
        display(_table(rows))
    else:
        click.echo(
            f"No samples{which} in namespace {settings.namespace!r} yet."
            " A run counts a few seconds after it has ended without an error or an abort."
        )


def _row(histogram: Histogram) -> Json:
    seconds = suggested_seconds(histogram)
    shares = {"p50Ms": 0.5, "p99Ms": 0.99, "longestMs": 1}
    return {
        "service": histogram.service,
        "step": histogram.step,
        "limit": _LIMITS[histogram.measure],
        "suggestedMs": seconds and seconds * 1000,
        "samples": histogram.samples,
        **{name: math.ceil(histogram.quantile_seconds(q) * 1000) for name, q in shares.items()},
    }


def _table(rows: list[Json]) -> Lines:
    lines = Lines()
    for service, own in groupby(rows, lambda row: row["service"]):
        lines.heading((shown(service), "bold"))
        cells = [[text((heading, "dim")) for heading in _HEADINGS]]
        for row in own:
            proposal = (f"{row['limit']}={(row['suggestedMs'] or 0) // 1000}", "green")
            too_few = (f"{row['limit']}: needs {SAMPLES_MIN} samples", "dim")
            cells.append(
                [
                    text("session" if row["step"] is None else f"step {row['step']}"),
                    text(f"{row['samples']:,}"),
                    *(text(span(row[name])) for name in ("p50Ms", "p99Ms", "longestMs")),
                    text(proposal if row["suggestedMs"] else too_few),
                ]
            )
        lines.table(cells, indent=2)
    return lines
