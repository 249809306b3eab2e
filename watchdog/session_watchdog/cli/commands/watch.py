"""`watch`: follows the alerts."""

import asyncio
import json
import os
import select
import sys
from contextlib import suppress

import click
from rich.console import Console

from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.event_line import event_line
from session_watchdog.config.settings import Settings
from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.subscriber.replay import RedisUnavailable
from session_watchdog.subscriber.subscription import SEQ_MAX, Subscription
from session_watchdog.util.text import printable

_READER_CHECK_SECONDS = 0.5


@click.command()
@click.option(
    "--since",
    type=click.IntRange(0, SEQ_MAX),
    metavar="SEQ",
    help="First replay the events after this number; 0 for all that Redis holds.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each event as one line of JSON.")
@with_settings
def watch(settings: Settings, since: int | None, as_json: bool) -> None:
    """Follow the alerts."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(_follow(settings, since, as_json))
    except (BrokerError, RedisUnavailable) as error:
        raise click.ClickException(printable(error)) from None
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


async def _follow(settings: Settings, since: int | None, as_json: bool) -> None:
    console = Console(soft_wrap=True)
    async with Subscription(settings.mqtt, settings.redis, settings.namespace, since) as events:
        if sys.stderr.isatty():
            where = printable(
                f"namespace {settings.namespace} at {settings.mqtt or settings.redis}"
            )
            click.echo(f"Watching {where}. Ctrl-C stops.", err=True)
        closer = asyncio.create_task(_close_with_the_pipe(events))
        async for event in events:
            if as_json:
                print(json.dumps(event.raw, separators=(",", ":")), flush=True)
            elif console.is_terminal:
                console.print(event_line(event.raw))
            else:
                print(event_line(event.raw).plain, flush=True)
        await closer


async def _close_with_the_pipe(events: Subscription) -> None:
    """Ends the subscription once the reader has gone, so that `watch | head -1` exits at once."""
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR)
    while not any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poll.poll(0)):
        await asyncio.sleep(_READER_CHECK_SECONDS)
    await events.aclose()
