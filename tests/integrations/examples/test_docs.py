"""The examples in docs/guides/frameworks.md, as they stand there."""

import os
import re

from integrations import staging

PAGE = staging.ROOT / "docs/guides/frameworks.md"
MODEL, TOOL = "model gpt-6.1-sol", "tool search"
STEPS = {
    "LangGraph": [MODEL, "node model", TOOL, "node tools", MODEL, "node model"],
    "OpenAI-Agents": [MODEL, TOOL, MODEL],
    "Pydantic-AI": [MODEL, TOOL, MODEL],
    "OpenAI-client": [MODEL],
    "Anthropic-client": ["model claude-opus-4-5"],
    "MCP": [TOOL],
}
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("manual", log_level="ERROR")
server.add_tool(lambda query: "done", "search")
server.run()
"""


def test_each_example_runs_and_is_watched(stack, model, tmp_path):
    paths = []
    for title, code in re.findall(r"### ([^\n]+)\n\n```python\n(.*?)```", PAGE.read_text(), re.S):
        name = title.replace(" ", "-")
        (tmp_path / name).mkdir()
        paths.append(tmp_path / name / ("call_search.py" if TOOL in STEPS[name] else "plain.py"))
        paths[-1].write_text(code)
    assert len(paths) == PAGE.read_text().count("```python")
    (tmp_path / "server.py").write_text(SERVER)

    env = {"PATH": f"{staging.PYTHON.parent}{os.pathsep}{os.environ['PATH']}"}
    program = staging.PROGRAMS / "from_the_docs.py"
    process = staging.start(stack, model, program, *paths, env=env, cwd=tmp_path)
    assert process.popen.wait(staging.PATIENCE) == 0, process.log

    ran = staging.said(process, "ran")
    assert {each["name"]: each["steps"] for each in ran} == STEPS
    assert [each["output"] for each in ran] == ["done"] * len(STEPS)
    assert len(staging.lines_of(process)) == len(STEPS), process.log
    assert stack.alerts.events == []
