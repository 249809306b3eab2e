"""The operations guide, run as it is written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from support.waiting import PATIENCE

PAGE = (Path(__file__).parents[2] / "docs/guides/operations.md").read_text()


def block(kind):
    return re.search(rf"```{kind}\n(.*?)\n```", PAGE, re.DOTALL)[1]


def test_it_goes_from_nothing_to_a_first_notification(bare_stack, webhook):
    stack, hook = bare_stack, webhook()
    stack.env["SESSION_WATCHDOG_NOTIFY_URLS"] = hook.url
    lines = re.findall(r"^session-watchdog (.*)", PAGE.replace("--http 7379", "--http 0"), re.M)
    test, (_, *flags), silence = map(shlex.split, lines)
    assert stack.cli(*test).returncode == 0
    hook.wait(": a test")
    stack.start_daemon(*flags)
    (agent := stack.folder / "agent.py").write_text(block("python"))
    said = subprocess.check_output(
        [sys.executable, agent], env=os.environ | stack.env, timeout=PATIENCE
    )
    assert said == b"freed: no_progress\n"
    assert hook.wait("hung")["title"].replace(f" ({stack.namespace})", "") == block("text")
    assert stack.cli(*silence).returncode == 0
