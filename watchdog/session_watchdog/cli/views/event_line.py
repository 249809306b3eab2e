"""One event as one line for a terminal."""

from datetime import datetime

from rich.text import Text

from agents_sdk.wire import Json
from session_watchdog.util.text import printable

_STYLES = {
    "deadlock_detected": "bold red",
    "abort_failed": "bold red",
    "session_lost": "red",
    "stall_warning": "yellow",
    "silence_ended": "yellow",
    "input_needed": "bold cyan",
    "snapshot_failed": "yellow",
    "history_lost": "bold yellow",
    "session_aborted": "green",
    "step_recovered": "bold green",
    "session_recovered": "green",
    "snapshot_exported": "dim",
    "session_stopped": "dim",
}
_TYPE_WIDTH = max(map(len, _STYLES))


def event_line(event: Json) -> Text:
    """Takes any event, of a known type or not. Nothing in it is read as markup."""
    type = printable(event.get("type"))
    line = Text()
    line.append(f"{_local_time(event.get('time'))} #{printable(event.get('seq'))} ", "dim")
    line.append(type.ljust(_TYPE_WIDTH), _STYLES.get(type, ""))
    if who := [printable(each) for each in (event.get("service"), event.get("sessionId")) if each]:
        line.append(f" {'/'.join(who)}", "bold")
    if reason := event.get("reason"):
        line.append(f" {printable(reason)}", "cyan")
    summary = " ".join(str(event.get("summary") or "").split("\n"))
    line.append(f"  {printable(summary)}")
    if incident := event.get("incidentId"):
        line.append(f" (incident {printable(incident)})", "dim")
    if silence := event.get("silencedBy"):
        line.append(f" (silenced by {printable(silence)})", "dim")
    return line


def _local_time(time: object) -> str:
    try:
        return f"{datetime.fromisoformat(str(time)).astimezone():%H:%M:%S}"
    except (ValueError, OverflowError):
        return "--:--:--"
