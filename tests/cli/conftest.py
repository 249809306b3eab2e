import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from agents_sdk.wire.scripts import BEAT
from support.stack import COMMAND


@pytest.fixture
def read_json():
    def read(stack, command, *arguments, status=0):
        done = stack.cli(command, "--json", *arguments)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    return read


@pytest.fixture
def start_cli():
    """Starts a command that the test then interferes with."""
    started = []

    def start(stack, *arguments, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        environment = {**os.environ, **stack.env, **(env or {})}
        started.append(subprocess.Popen([*COMMAND, *arguments], env=environment, **options))
        return started[-1]

    yield start
    for each in started:
        with each:
            each.kill()


@pytest.fixture
def on_terminal(start_cli):
    """What a command writes to a real terminal of the given width, escape sequences and all."""

    def run(stack, columns, *arguments):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        start_cli(stack, *arguments, stdout=theirs, env={"COLUMNS": "", "TERM": "xterm"})
        os.close(theirs)
        output = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(65536):
                output += chunk
        return output.decode().replace("\r\n", "\n")

    return run


@pytest.fixture
def file_runs():
    """Files runs as a client in another language would: one that then never beats again."""

    def file(stack, records, holder="other", lease_ms=600_000):
        hello = {"service": "other", "host": "far", "pid": 7, "leaseMs": lease_ms}
        items = [["run", str(n), None, json.dumps(each)] for n, each in enumerate(records, start=1)]
        for number, start in enumerate(range(0, len(items), 250), start=1):
            chunk = {"v": 1, "holder": holder, "number": number, "after": number - 1}
            chunk |= {"hello": hello, "clock": 5_000, "items": items[start : start + 250]}
            assert stack.client.eval(BEAT.source, 1, stack.keys.meta, json.dumps(chunk))[0] == b"ok"

    return file
