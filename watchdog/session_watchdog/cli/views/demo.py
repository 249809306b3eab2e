"""What the demo prints."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.text import Text

from agents_sdk.wire import Json
from agents_sdk.wire.address import without_password
from session_watchdog.cli.views.event_line import event_line
from session_watchdog.cli.views.layout import Lines, Part, display, shown, text
from session_watchdog.cli.views.snapshot import render_snapshot
from session_watchdog.demo.scenarios import HANGS, Result, Scenario
from session_watchdog.embedded import PrivateServers

# These events are printed without their summary, which only repeats their type.
_ROUTINE_TYPES = ("session_aborted", "snapshot_exported")


@dataclass(frozen=True)
class _Quoted:
    """Lines with a bar on their left. Unlike rich's panels, it adds no trailing padding."""

    lines: Lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        bar = Segment("  |" if options.ascii_only else "  │", console.get_style("dim"))
        inside = options.update_width(max(options.max_width - 4, 1))
        for line in console.render_lines(self.lines, inside, pad=False):
            yield from (bar, Segment(" " if Segment.get_line_length(line) else ""), *line)
            yield Segment.line()


def _say(*parts: Part, lead: Part = "") -> None:
    lines = Lines()
    lines.add(*parts, lead=lead)
    display(lines)


def opening(servers: PrivateServers) -> None:
    _say(("Session Watchdog", "bold"), ": six agents hang, each in its own way, and one does not.")
    _say(("Each is a real process, as is the daemon. Alerts come from the broker.", "dim"))
    redis, broker = map(without_password, (servers.redis_url, servers.mqtt_url))
    _say((f"Private servers: {redis} and {broker}", "dim"))


def heading(title: str, story: str) -> None:
    _say()
    _say((f"{title}.", "bold cyan"), f" {story}")


def scenario(scenario: Scenario) -> None:
    number = f"{HANGS.index(scenario) + 1}/{len(HANGS)} " if scenario in HANGS else ""
    heading(f"{number}{scenario.title}", scenario.story)


def alert(event: Json) -> None:
    headline = event_line({**event, "summary": None, "incidentId": None})
    headline.rstrip()
    _say(headline, lead=("  alert  ", "dim"))
    if event["type"] not in _ROUTINE_TYPES:
        for line in event["summary"].splitlines():
            _say(line, lead=" " * 11)


def output(log: str) -> None:
    for line in log.splitlines():
        _say((line, "green"), lead=("  agent  ", "dim"))


def snapshot(document: Json) -> None:
    _say()
    _say(("Its snapshot, as `session-watchdog show` prints it:", "dim"), lead="  ")
    display(_Quoted(render_snapshot(document)))


def _row(result: Result) -> list[Text]:
    verdict = result.verdict or {}
    if problem := result.problem:
        outcome = (f"FAILED: {problem}", "bold red")
    elif result.scenario.reason is None:
        outcome = ("left alone", "green")
    elif result.scenario.is_saved:
        outcome = ("saved", "green")
    else:
        outcome = ("reported lost" if result.scenario.is_killed else "freed", "green")
    step = verdict.get("stagnantStep")
    where = verdict.get("stuckAt") or (step and f"step {step}")
    cells = result.scenario.title, shown(verdict.get("reason")), shown(where), outcome
    return [text(cell) for cell in cells]


def closing(results: Sequence[Result], seconds: float) -> None:
    lines = Lines()
    lines.add()
    header = [text((name, "bold")) for name in ("STAGED", "CAUGHT AS", "WHERE", "OUTCOME")]
    lines.table([header, *map(_row, results)])
    if failures := sum(1 for result in results if result.problem):
        lines.heading((f"{failures} of {len(results)} did not go as they should.", "bold red"))
    else:
        passed = "Every hang was caught, and the healthy agent got no alert."
        lines.heading((passed, "bold green"), f" It took {seconds:.0f} s.")
        lines.add("To watch your own agents: ", ("session-watchdog serve --embedded", "bold"))
    display(lines)
