"""The agent of docs/tutorial.md does what that page shows."""

import re

from integrations import staging

PAGE = staging.ROOT / "docs/tutorial.md"


def block(language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.S)
    return text


def words(listing):
    """Without the incident's id and age and the port, which differ in each run."""
    return re.sub(r"[0-9a-f]{20} +\S+ ago|(?<=127\.0\.0\.1:)\d+", "", listing).split()


def test_the_hung_tool_is_freed_and_the_commands_show_its_line(stack, model, tmp_path):
    (tmp_path / "agent.py").write_text(block("python"))
    env = {"OPENAI_BASE_URL": f"{model.url}/play:call_search:tutorial/v1"}
    agent = staging.start(stack, model, tmp_path / "agent.py", env=env, cwd=tmp_path)
    assert agent.popen.wait(staging.PATIENCE) == 0, agent.log
    assert staging.lines_of(agent) == block("text").splitlines()
    assert len(model.log["tutorial"]) == 1

    incident = stack.alerts.wait("session_aborted")["incidentId"]
    command, _, listing = block("console").partition("\n")
    arguments = command.removeprefix("$ session-watchdog ").split()
    assert words(stack.cli(*arguments).stdout) == words(listing)
    stack.alerts.wait("snapshot_exported")
    assert "return urlopen(" in stack.cli("show", incident).stdout
