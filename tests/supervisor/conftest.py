import os
import signal
import subprocess
from contextlib import suppress

import pytest

from support.stack import COMMAND


@pytest.fixture
def under():
    """The words that put a command under `run`."""
    return lambda *flags: [*COMMAND, "run", *map(str, flags), "--"]


@pytest.fixture
def start(idle_stack, under):
    """Starts a command under `run`, with pipes, in a process group that ends with the test."""
    started = []

    def start(*command, flags=(), env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(
            subprocess.Popen(
                [*under(*flags), *map(str, command)],
                env={**os.environ, **idle_stack.env, **(env or {})},
                start_new_session=True,
                **{**pipes, **options},
            )
        )
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError), process:
            os.killpg(process.pid, signal.SIGKILL)
