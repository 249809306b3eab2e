import shlex

import pytest

from session_watchdog.supervisor.coding import summaries
from session_watchdog.supervisor.coding.command_lines import CommandLine


def find(command):
    return CommandLine.find(shlex.split(command))


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("claude -p 'fix it' --verbose", "claude NOTE -p --verbose --resume ID"),
        ("claude --verbose '- a list' -p", "claude NOTE --verbose -p --resume ID"),
        (
            "npx -y @anthropic-ai/claude-code@2.1.0 fix -p --tools A B --session-id X -c",
            "npx -y @anthropic-ai/claude-code@2.1.0 NOTE -p --tools A B --resume ID",
        ),
        (
            "sudo -u claude claude --resume=OLD --max-turns 9 -p -- --fix",
            "sudo -u claude claude NOTE --max-turns 9 -p --resume ID",
        ),
        ("codex exec --json fix -s read-only", "codex exec --json -s read-only resume ID NOTE"),
        (
            "env A=1 bin/codex -a never e resume --last --json -c a=1 - -i a.png b.png",
            "env A=1 bin/codex -a never exec --json -c a=1 resume ID NOTE",
        ),
        ("gemini -y -p fix -o stream-json", "gemini -y -o stream-json --resume ID --prompt NOTE"),
        ("gemini fix -r latest -e a b", "gemini -e a b --resume ID --prompt NOTE"),
    ],
)
def test_the_resuming_command_keeps_the_options_and_not_the_prompt(first, again):
    assert shlex.join(find(first).resuming("ID", "NOTE")) == again


@pytest.mark.parametrize(
    ("command", "mend"),
    [
        ("claude -p fix", "--output-format stream-json --verbose"),
        ("claude --print --output-format=json", "--output-format stream-json --verbose"),
        ("claude -p --output-format stream-json", "--include-partial-messages"),
        ("codex exec fix", "--json"),
        ("gemini -o json -p fix", "--output-format stream-json"),
        ("gemini -p fix", "--output-format stream-json"),
        ("claude -p --output-format stream-json --include-partial-messages", None),
        ("codex exec --json", None),
        ("gemini -o stream-json -p fix", None),
        ("claude", None),
        ("codex login", None),
    ],
)
def test_a_format_that_shows_too_little_gets_the_flag_that_mends_it(command, mend):
    advice = find(command).advice(is_instrumented=True, has_token_gap=True)
    assert f"Give it `{mend}" in advice if mend else advice is None


@pytest.mark.parametrize(
    "command",
    [
        "claude -p --no-session-persistence",
        "claude -p --input-format stream-json",
        "gemini -w -p fix",
        "codex exec --ephemeral",
    ],
)
def test_some_agents_cannot_be_resumed(command):
    assert find(command).why_not_resumable


def test_a_models_name_is_no_program():
    assert find("python agent.py --model claude -p 8000") is None


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("node /opt/gemini -p word", "node /opt/gemini …"),
        ("bash -c 'echo the content > file'", "bash -c …"),
        ("sleep 600", "sleep 600"),
    ],
)
def test_a_snapshot_shows_no_prompt_in_a_command_line(command, shown):
    assert " ".join(summaries.of_command(shlex.split(command))) == shown
