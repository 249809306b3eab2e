"""The small tables of `doctor`, `checkpoints list` and `silence list`."""

from typing import TYPE_CHECKING

from agents_sdk.wire import Json
from session_watchdog.cli.views.layout import Part, print_table, span

if TYPE_CHECKING:  # Each would slow the other commands' start.
    from agents_sdk.workflow import Checkpoint
    from session_watchdog.control.checks import Finding

_STYLES = {"ok": "green", "warning": "bold yellow", "failed": "bold red"}


def print_findings(findings: list["Finding"]) -> None:
    print_table(
        [(each.result, _STYLES[each.result]), (each.check, "bold"), each.summary.replace("\n", " ")]
        for each in findings
    )


def print_checkpoints(stages: list["Checkpoint"]) -> None:
    rows: list[list[Part]] = []
    for each in stages:
        state = ("done", "green") if each.done else ("unfinished", "yellow")
        updated = each.updated_at.isoformat(timespec="seconds").replace("+00:00", "Z")
        rows.append([each.service, each.session_id, each.key, state, str(each.attempts), updated])
    print_table(rows, "SERVICE", "SESSION", "STAGE", "STATE", "ATTEMPTS", "UPDATED")


def print_silences(silences: list[Json]) -> None:
    print_table(
        (
            [each["silenceId"], span(each["leftMs"]), matched(each), each["by"], each["comment"]]
            for each in silences
        ),
        *("SILENCE", "LEFT", "MATCHES", "BY", "COMMENT"),
    )


def matched(silence: Json) -> str:
    fields = [(name, silence[f"{name}s"]) for name in ("service", "reason", "place")]
    fields += ((f"label {name}", values) for name, values in silence["labels"].items())
    return ", ".join(f"{name} {' or '.join(map(repr, each))}" for name, each in fields if each)
