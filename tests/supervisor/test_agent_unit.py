"""The template unit that runs an agent under `run`."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from support.servers import program
from support.waiting import PATIENCE

UNIT = Path(__file__).parents[2] / "systemd" / "session-watchdog-agent@.service"


def test_systemd_accepts_an_instance(tmp_path):
    instance = shutil.copy(UNIT, tmp_path / "session-watchdog-agent@support.service")
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", instance]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")


def test_its_command_line_runs_an_agent(idle_stack):
    lines = [line.partition("=") for line in UNIT.read_text().replace("%i", "support").splitlines()]
    words = [word for key, _, value in lines if key == "Environment" for word in value.split()]
    values = dict(word.split("=") for word in words) | {"AGENT_COMMAND": "echo hello"}
    (command,) = [
        Template(value).substitute(values) for key, _, value in lines if key == "ExecStart"
    ]
    path = os.pathsep.join([os.path.dirname(sys.executable), values["PATH"]])
    env = {**idle_stack.env, "PATH": path}
    assert subprocess.check_output(shlex.split(command), env=env, timeout=PATIENCE) == b"hello\n"
