"""The examples in docs/guides/frameworks.md, as they stand there."""

import os
import re
from functools import partial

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
GEMINI = "model gemini-2.5-flash"
# These run in tests/more_frameworks.
MORE_STEPS = {
    "CrewAI": [MODEL, TOOL, MODEL],
    "Google-ADK": [GEMINI, TOOL, GEMINI],
    "smolagents": [MODEL, TOOL, MODEL, "tool final_answer"],
    "Google-Gen-AI-client": [GEMINI],
    "Bedrock": ["model amazon.nova-pro-v1:0"],
    "LiteLLM": [MODEL],
}
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("manual", log_level="ERROR")
server.add_tool(lambda query: "done", "search")
server.run()
"""


def check_examples(stack, model, folder, steps, start):
    found = re.findall(r"### ([^\n]+)\n\n```python\n(.*?)```", PAGE.read_text(), re.S)
    examples = {title.replace(" ", "-"): code for title, code in found}
    assert len(examples) == PAGE.read_text().count("```python")
    assert examples.keys() == STEPS.keys() | MORE_STEPS.keys()
    paths = []
    for name in steps:
        (folder / name).mkdir()
        play = "call_search" if TOOL in steps[name] else "plain"
        play = "search_and_answer" if name == "smolagents" else play
        paths.append(folder / name / f"{play}.py")
        paths[-1].write_text(examples[name])

    process = start(stack, model, staging.PROGRAMS / "from_the_docs.py", *paths, cwd=folder)
    assert process.popen.wait(staging.PATIENCE) == 0, process.log

    ran = staging.said(process, "ran")
    assert {each["name"]: each["steps"] for each in ran} == steps
    assert [each["output"] for each in ran] == ["done"] * len(steps)
    # CrewAI warns by itself that it has no tokenizer.
    lines = [each for each in staging.lines_of(process) if "approximate input token" not in each]
    assert len(lines) == len(steps), process.log
    assert stack.alerts.events == []


def test_each_example_runs_and_is_watched(stack, model, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    env = {"PATH": f"{staging.PYTHON.parent}{os.pathsep}{os.environ['PATH']}"}
    check_examples(stack, model, tmp_path, STEPS, partial(staging.start, env=env))
