"""What `suggest` prints: the evidence, and the code that sets the limits."""

from itertools import groupby

from rich.text import Text

from agents_sdk.wire import Json
from session_watchdog.cli.views.layout import Lines, display, shown, span, text
from session_watchdog.domain.suggestions import SAMPLES_MIN, route_limits
from session_watchdog.util.text import printable

_HEADINGS = "OF", "SAMPLES", "P50", "P99", "LONGEST", "SUGGESTED"
_NAMED = {"tools": "tool", "routes": "route", "jobs": "job"}
_LINE_CHARACTERS_MAX = 96

_Argument = str | tuple[str, list[str]]
"""As it is written, or a keyword and the items of its dict."""


def print_suggestions(rows: list[Json]) -> None:
    for number, (service, group) in enumerate(groupby(rows, lambda row: row["service"])):
        own, lines = list(group), Lines()
        if number:
            lines.add()
        lines.add((shown(service), "bold"))
        # A model's or a tool's step is not in the user's code, so `s.step` cannot set its limits.
        instrumented = {step for row in own for step in row.get("steps", ())}
        cells = [_cells(row) for row in own if row["step"] not in instrumented]
        lines.table([[text((heading, "dim")) for heading in _HEADINGS], *cells], indent=2)
        display(lines)
        # Not wrapped to the terminal's width, which could break a string in two.
        if code := code_for(own):
            print("", *(f"  {line}" for line in code), sep="\n")


def _cells(row: Json) -> list[Text]:
    limit, name = row["limit"], row.get("name")
    if limit in _NAMED:
        subject = f"any {_NAMED[limit]}" if name is None else f"{_NAMED[limit]} {name}"
        limit = "idle"
    elif limit in ("first_token", "token_gap"):
        subject = "any model"
    else:
        subject = "session" if row["step"] is None else f"step {row['step']}"
    proposal = (f"{limit}={_seconds(row)}", "green")
    too_few = (f"{limit}: needs {SAMPLES_MIN} samples", "dim")
    return [
        text(subject),
        text(f"{row['samples']:,}"),
        *(text(span(row[each])) for each in ("p50Ms", "p99Ms", "longestMs")),
        text(proposal if row["suggestedMs"] else too_few),
    ]


def code_for(rows: list[Json]) -> list[str]:
    """For one service's rows. Only limits that have enough samples are in it."""
    ready = [row for row in rows if row["suggestedMs"]]
    overall = {row["limit"]: row for row in ready if row["step"] is None and not row.get("name")}

    def keyword(name: str, limit: str) -> list[_Argument]:
        return [f"{name}={_seconds(overall[limit])}"] if limit in overall else []

    def by_name(limit: str) -> list[_Argument]:
        named = (row for row in rows if row["limit"] == limit and row["name"] is not None)
        seconds = {row["name"]: _seconds(row) for row in named}
        if limit == "routes":
            seconds = route_limits(seconds, _seconds(overall[limit]))
        items = [f"{_literal(name)}: {each}" for name, each in seconds.items() if each]
        return [(limit, items)] if items else []

    code = []
    models = keyword("first_token", "first_token") + keyword("token_gap", "token_gap")
    if arguments := models + by_name("tools"):
        code += _call("wd.instrument", arguments)
    if "routes" in overall:
        limits = keyword("idle", "routes") + by_name("routes")
        code += _call("app = WatchdogMiddleware", ["app", "watchdog=wd", *limits])
    if "jobs" in overall:
        hosts = [_literal(each) for each in overall["jobs"]["hosts"]] or ["..."]
        code += _call("wd.watch_jobs", [*hosts, *keyword("idle", "jobs"), *by_name("jobs")])
    hosted = sum(overall[each]["samples"] for each in ("routes", "jobs") if each in overall)
    if "idle" in overall and overall["idle"]["samples"] > hosted:
        code += _call("wd.session", keyword("idle", "idle"))
    return code


def _call(function: str, arguments: list[_Argument]) -> list[str]:
    flat = [e if isinstance(e, str) else f"{e[0]}={{{', '.join(e[1])}}}" for e in arguments]
    if len(line := f"{function}({', '.join(flat)})") <= _LINE_CHARACTERS_MAX:
        return [line]
    lines = []
    for each in arguments:
        if isinstance(each, str):
            lines.append(f"{each},")
        else:
            lines += f"{each[0]}={{", *(f"    {item}," for item in each[1]), "},"
    return [f"{function}(", *(f"    {line}" for line in lines), ")"]


def _literal(name: str) -> str:
    """The escapes of `printable` are Python's own."""
    return '"' + printable(name.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _seconds(row: Json) -> int:
    return int(row["suggestedMs"] or 0) // 1000
