"""Each test here starts a real server or worker, on one of the programs in `programs/`."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.servers import Process, RedisServer
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
# arq needs an older redis-py than the virtualenv has.
ARQ = [ROOT / ".tools" / "arq", ROOT / ".tools" / "redis-py-5.0.1"]
START_SECONDS = 60


class Host(Process):
    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.said_path = folder / "said.jsonl"
        self.said_path.touch()

    def said(self, word, **facts):
        lines = self.said_path.read_text().splitlines(True)
        found = (json.loads(line) for line in lines if line.endswith("\n"))
        return [each for each in found if each.items() >= {"word": word, **facts}.items()]

    def wait(self, word, **facts):
        def missing():
            return f"{word} {facts} in:\n{self.said_path.read_text()}\n{self.log}"

        return wait_for(lambda: self.said(word, **facts), missing, START_SECONDS)[0]

    def kill(self):
        # It leads a group of its own, so this reaches only what it started.
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        super().kill()


@pytest.fixture
def start(stack):
    """Runs Python with these arguments, in `programs/` or another folder."""
    count = iter(range(100))

    def start_host(*arguments, folder=PROGRAMS, needs_arq=False, **env):
        host = Host(stack.folder / f"host-{next(count)}", "host")
        path = [folder, *(ARQ if needs_arq else ()), os.environ.get("PYTHONPATH")]
        env |= {
            "PYTHONPATH": os.pathsep.join(str(each) for each in path if each),
            "SAID": str(host.said_path),
            "SESSION_WATCHDOG_CHECKPOINTS_URL": f"sqlite:///{stack.folder / 'stages.db'}",
        }
        command = [sys.executable, "-u", *arguments]
        host.spawn(command, stack.env | env, cwd=host.folder, start_new_session=True)
        return stack.enter_context(host)

    return start_host


@pytest.fixture
def queue(tmp_path):
    with RedisServer(tmp_path / "queue").start() as server:
        yield server


@pytest.fixture(scope="session")
def stuck_line():
    lines = (PROGRAMS / "work.py").read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, start=1) if "# hangs" in line]
    return f"work.py:{number} in block"
