import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest

from coding_agents import programs
from coding_agents.model_server import ModelServer


@pytest.fixture
def launch(stack, tmp_path):
    """Runs a command to its end against a model that gives these replies."""
    assert programs.BIN.exists(), "Run these tests with `make test-coding-agents`."
    home = tmp_path / "home"
    (work := home / "work").mkdir(parents=True)

    def launch(command, *replies, subagent=(), env=None, input=""):
        model = cleanup.enter_context(ModelServer(*replies, subagent=subagent))
        environment = programs.environment(home, model.url) | stack.env | (env or {})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            command, cwd=work, env=environment, text=True, start_new_session=True, **pipes
        )
        cleanup.callback(_end_group, process)
        out, err = process.communicate(input, timeout=110)
        stack.watched_for(0.2)
        left = [each.info["cmdline"] for each in _processes_in(work)]
        return SimpleNamespace(
            status=process.returncode, out=out, err=err, model=model, left=left, work=work
        )

    with ExitStack() as cleanup:
        yield launch
    for each in _processes_in(work):
        with suppress(psutil.Error):
            each.kill()


def _end_group(process):
    with suppress(ProcessLookupError), process:
        os.killpg(process.pid, signal.SIGKILL)


def _processes_in(folder):
    """The agents give their commands a session of their own, but this working folder."""
    found = psutil.process_iter(["cwd", "cmdline"])
    return [each for each in found if each.info["cwd"] == str(folder)]
