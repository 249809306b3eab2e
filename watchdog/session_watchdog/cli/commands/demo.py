"""`demo`: the whole product, on private servers."""

import asyncio
import signal
import sys
import time

import click

from session_watchdog.cli.demo_runner import DemoRunner, Stopped
from session_watchdog.cli.views import demo as view
from session_watchdog.demo.processes import start_processes
from session_watchdog.embedded import EmbeddedError

_CLEAN_UP_SECONDS = 5


class _Interruption:
    """Records a signal instead of raising, so that it cannot interrupt the clean-up."""

    def __init__(self) -> None:
        self.number = 0
        self._first_at = 0.0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        if not self.number:
            self.number, self._first_at = number, time.monotonic()
        elif time.monotonic() - self._first_at > _CLEAN_UP_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


@click.command()
def demo() -> None:
    """Stage six hangs, and see each one caught.

    It runs real agents and a daemon on a private Redis and broker, ignores your settings, and
    leaves nothing behind. It exits with 0 only if each hang was caught for the right reason, each
    agent that still lived was freed, and the healthy one got no alert.
    """
    began = time.monotonic()
    interruption = _Interruption()
    try:
        with start_processes() as processes:
            view.opening(processes.servers)
            results = asyncio.run(DemoRunner(processes, lambda: bool(interruption.number)).run())
    except (Stopped, EmbeddedError) as error:
        if interruption.number:
            sys.exit(128 + interruption.number)
        raise click.ClickException(str(error)) from None
    view.closing(results, time.monotonic() - began)
    sys.exit(any(result.problem for result in results))
