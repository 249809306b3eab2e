"""`session-watchdog run`."""

import errno
import logging
import math
import os
import sys
import threading
from contextlib import suppress

import click

from agents_sdk import Budget, wire
from agents_sdk.lowlevel import IDLE_DEFAULT
from session_watchdog.cli.options import DURATION, with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.supervisor.plan import Plan
from session_watchdog.supervisor.signals import exit_like
from session_watchdog.supervisor.supervise import CannotStart, supervise
from session_watchdog.util.text import printable

FAILED, NOT_EXECUTABLE, NOT_FOUND = 125, 126, 127
_SAY_SECONDS_MAX = 0.2
_MENDS = {
    errno.ENOENT: "Check its name, PATH and, in a script, the `#!` line.",
    errno.EACCES: "It must be a file that you may execute: try `chmod +x`.",
    errno.ENOEXEC: "A script needs a `#!` line, or its interpreter in front of it.",
}


def _name(_: click.Context, option: click.Parameter, value: str | None) -> str | None:
    try:
        return None if value is None else wire.checked_name(f"{option.name} name", value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _tool_limits(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, float]:
    pairs = (each.rpartition("=") for each in values)
    return {name: DURATION.convert(limit, option, context) for name, _, limit in pairs}


def _dollars(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    try:
        Budget(usd=value)
    except ValueError:
        raise click.BadParameter(f"{value!r} is not an amount. Give one such as 2.50.") from None
    return value


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--idle", type=DURATION, help="The longest time without progress.  [default: 5m]")
@click.option("--timeout", type=DURATION, help="A cap that progress cannot extend.")
@click.option(
    "--kill-after",
    type=DURATION,
    help="End the whole tree, with KILL if need be, this long after a silence or an abort that has"
    " not worked. Without it, KILL goes only to a Gemini CLI that is to be resumed.",
)
@click.option(
    "--session", metavar="ID", callback=_name, help="The session's id.  [default: SERVICE-PID]"
)
@click.option(
    "--service", metavar="NAME", callback=_name, help="For alerts.  [default: the program's name]"
)
@click.option(
    "--no-pty",
    is_flag=True,
    help="Give the command pipes for its output. What it buffers then looks like silence.",
)
@click.option(
    "--instrument",
    is_flag=True,
    help="Watch the model calls and tools of an unmodified Python program, or of Claude Code, Codex"
    " or Gemini CLI.",
)
@click.option(
    "--first-token", type=DURATION, help="With --instrument: the longest wait for a reply to begin."
)
@click.option(
    "--token-gap", type=DURATION, help="With --instrument: the longest wait between tokens."
)
@click.option(
    "--tool",
    "tools",
    metavar="[NAME=]DURATION",
    multiple=True,
    callback=_tool_limits,
    help="With --instrument: the idle limit of every tool, or of one. Repeatable.",
)
@click.option(
    "--max-repeats",
    type=click.IntRange(2),
    help="With --instrument: abort at this turn of a cycle of identical tool calls.",
)
@click.option(
    "--budget-tokens",
    metavar="N",
    type=click.IntRange(1, 10**15),
    help="With --instrument: abort once the models have used more tokens than this.",
)
@click.option(
    "--budget-usd",
    metavar="DOLLARS",
    callback=_dollars,
    help="With --instrument: abort once the models have cost more than this.",
)
@click.option(
    "--recover",
    metavar="N",
    type=click.IntRange(0, 1000),
    default=0,
    help="With --instrument: carry on after up to N stalls.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@with_settings
def run(
    settings: Settings,
    idle: float | None,
    timeout: float | None,
    kill_after: float | None,
    session: str | None,
    service: str | None,
    no_pty: bool,
    instrument: bool,
    first_token: float | None,
    token_gap: float | None,
    tools: dict[str, float],
    max_repeats: int | None,
    budget_tokens: int | None,
    budget_usd: str | None,
    recover: int,
    command: tuple[str, ...],
) -> None:
    """Supervise any program as one session.

    Progress is output, WATCHDOG=1 on $NOTIFY_SOCKET, or progress in the program's own SDK sessions.
    The exit status is the command's, or 124 once it had to be stopped, 125 if the supervisor
    failed, 126 if it cannot be executed and 127 if it was not found.
    """
    given = first_token, token_gap, tools, max_repeats, budget_tokens, budget_usd, recover
    if not instrument and any(given):
        raise click.UsageError(
            "--first-token, --token-gap, --tool, --max-repeats, --budget-tokens, --budget-usd and"
            " --recover need --instrument. Add it."
        )
    terms = {"first_token": first_token, "token_gap": token_gap, "tool": tools.pop("", None)}
    limits: wire.Json = {
        "terms": {**terms, "tools": tools},
        "max_repeats": max_repeats,
        "recover": recover,
    }
    limits["budget"] = {"tokens": budget_tokens, "usd": budget_usd}
    _fill_closed_streams()
    program = os.path.basename(command[0]).encode(errors="replace").decode()[:64]
    plan = Plan(
        command,
        settings.redis,
        settings.namespace,
        service or program or "command",
        session,
        IDLE_DEFAULT if idle is None else idle,
        timeout or math.inf,
        kill_after or math.inf,
        pty=not no_pty,
        instrument=limits if instrument else None,
    )
    logging.getLogger("agents_sdk").addHandler(_Say())
    logging.getLogger("agents_sdk").setLevel(logging.INFO)
    try:
        exit_like(supervise(plan, _say))
    except CannotStart as error:
        _say(f"Cannot run '{command[0]}': {error}. {_MENDS.get(error.errno or 0, '')}".rstrip())
        sys.exit(NOT_FOUND if error.errno == errno.ENOENT else NOT_EXECUTABLE)
    except OSError as error:
        _say(f"Cannot supervise the command: {error}. Check TMPDIR, or try --no-pty.")
        sys.exit(FAILED)


def _fill_closed_streams() -> None:
    """Opens /dev/null on any closed standard stream, so that no socket of ours takes its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _say(message: str) -> None:
    def write() -> None:
        with suppress(OSError):
            os.write(2, f"session-watchdog: {printable(message)}\n".encode())

    # A stderr that nobody reads must not hold up the stopping of the command.
    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(_SAY_SECONDS_MAX)


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        _say(f"{record.getMessage()} ({error!r})" if error else record.getMessage())
