"""From real clients' calls to the line that `suggest` prints."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from integrations import staging

pytestmark = pytest.mark.timeout(2 * staging.PATIENCE)


def test_it_speaks_in_the_terms_of_instrument(idle_stack, model):
    agent = staging.start(idle_stack, model, Path(__file__).with_name("measured.py"))
    assert agent.popen.wait(staging.PATIENCE) == 0, agent.log
    output = idle_stack.cli("suggest").stdout
    assert "step " not in output
    (line,) = [each.strip() for each in output.splitlines() if "wd.instrument(" in each]
    limits = eval(line, {"wd": SimpleNamespace(instrument=dict)})
    assert limits.keys() == {"first_token", "token_gap", "tools"}
    assert limits["tools"].keys() == {"lookup"} and limits["tools"]["lookup"] >= 10
    idle_stack.watchdog().instrument(**limits)
