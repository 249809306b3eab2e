"""`probe`: the liveness probe of an agent's container."""

import sys

import click

from agents_sdk.wire.vitals import MAX_LEAKED_THREADS_DEFAULT
from session_watchdog.cli.options import DURATION
from session_watchdog.control.liveness import addresses, ask_all
from session_watchdog.util.text import printable

TIMEOUT_SECONDS_MAX = 3600


@click.command()
@click.option(
    "--service", "services", metavar="NAME", multiple=True, help="Only this service's processes."
)
@click.option("--pid", "pids", type=int, metavar="PID", multiple=True, help="Only this process.")
@click.option(
    "--max-leaked-threads",
    type=click.IntRange(min=0),
    metavar="N",
    default=MAX_LEAKED_THREADS_DEFAULT,
    show_default=True,
    help="How many threads one process may lose to failed aborts.",
)
@click.option(
    "--min-processes",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    show_default=True,
    help="Fail if fewer processes have a Watchdog open.",
)
@click.option(
    "--timeout",
    type=DURATION,
    default="5s",
    show_default=True,
    help="A process that has not answered by then is frozen.",
)
def probe(
    services: tuple[str, ...],
    pids: tuple[int, ...],
    max_leaked_threads: int,
    min_processes: int,
    timeout: float,
) -> None:
    """Check that the agents in this container are alive.

    It exits with 1 if one has a dead event loop, is frozen, or has lost its main thread or too many
    others to failed aborts. It asks the processes themselves, so it needs no Redis, daemon or
    settings. It sees those of your user, or of all users for root. Linux only.
    """
    if not 0 < timeout <= TIMEOUT_SECONDS_MAX:
        raise click.BadParameter("Give a time above 0, up to an hour.", param_hint="--timeout")
    try:
        findings = ask_all(addresses(services, pids), timeout, max_leaked_threads)
    except OSError as error:
        raise click.ClickException(
            f"The processes cannot be asked ({error}). This needs Linux and its /proc."
            " Elsewhere, serve agents_sdk.probe.LivenessProbe."
        ) from None
    for pid, service, problems in findings:
        name = f"Process {pid} ({service})" if service else f"Process {pid}"
        click.echo(printable(f"{name}: {' '.join(problems) or 'Alive.'}"))
    if (count := len({each.pid for each in findings})) < min_processes:
        raise click.ClickException(f"Processes with a Watchdog open: {count} of {min_processes}.")
    if not findings:
        click.echo("No such process has a Watchdog open, so there is nothing to check.")
    sys.exit(1 if any(each.problems for each in findings) else 0)
