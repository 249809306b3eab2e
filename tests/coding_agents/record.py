"""Records the lines that `tests/supervisor/coding` replays. Run it after changing a version:

    PYTHONPATH=tests sh scripts/without-network.sh .venv/bin/python -m coding_agents.record [NAME]

Each line is stored with its time. Only short values of the fields below are kept, so that no path
and none of the programs' own texts get into the repository.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from coding_agents.model_server import DELEGATE, DELEGATE_AND_GO_ON, ModelServer, Reply, shell
from coding_agents.programs import ASKING, COMMANDS, PROMPT_LINE, ROOT, UNSTREAMED, environment

FOLDER = ROOT / "tests/supervisor/coding/recorded"
_FIELDS = """
    type subtype session_id thread_id model message role content text delta id name input command
    event index content_block partial_json stop_reason parent_tool_use_id tool_use_id is_error usage
    input_tokens output_tokens total_tokens cached cached_input_tokens cache_read_input_tokens
    cache_creation_input_tokens total_cost_usd model_usage_since_last_result inputTokens
    outputTokens costUSD status state retry_delay_ms task_id task_type tasks is_backgrounded patch
    subagent_type request tool_name item aggregated_output exit_code tool_id parameters output stats
    models elapsed_time_seconds claude-sonnet-4-5 gemini-2.5-pro
"""
_CHARACTERS_MAX = 64

_DONE = Reply("All of it is done.", gap=0.4)
_WORK = Reply("Let me look.", shell("sleep 2; echo a", "sleep 2; echo b").calls), _DONE
_SUBTASK = shell("sleep 2; echo a"), shell("sleep 2; echo b"), Reply("It is done now.", gap=0.8)
_BACKGROUND = Reply(calls=[("Bash", {"command": "sleep 5", "run_in_background": True})])

# The command, the model's replies, and how long after its first line it is stopped.
_SCENES = {
    **{f"{name}-work": (command, _WORK, 60) for name, command in COMMANDS.items()},
    **{f"{name}-retry": (c, [Reply(retry_after=4), _DONE], 60) for name, c in COMMANDS.items()},
    "claude-loop": (UNSTREAMED, [shell("echo same")] * 5 + [_DONE], 60),
    "codex-loop": (COMMANDS["codex"], [shell("echo same")] * 5 + [_DONE], 60),
    "claude-hung-tool": (COMMANDS["claude"], [shell("sleep 600")], 35),
    "claude-stalled-reply": (COMMANDS["claude"], [Reply("Well", stalls=True)], 5),
    "claude-subagent": (COMMANDS["claude"], [DELEGATE, _DONE], 60),
    "claude-background-subagent": (UNSTREAMED, [DELEGATE_AND_GO_ON, Reply("Soon.")], 60),
    "claude-background-command": (UNSTREAMED, [_BACKGROUND, Reply("Soon.")], 60),
    "claude-permission": (ASKING, [shell("touch made")], 5),
}


def _scrubbed(value):
    if isinstance(value, dict):
        return {key: _scrubbed(each) for key, each in value.items() if key in _FIELDS.split()}
    if isinstance(value, list):
        return [_scrubbed(each) for each in value]
    if isinstance(value, str) and value.startswith("Reconnecting"):
        return value.partition(" (")[0]
    is_cut = isinstance(value, str) and (len(value) > _CHARACTERS_MAX or "/tmp" in value)
    return "[cut]" if is_cut else value


def _stop(pid):
    for each in psutil.Process(pid), *psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            each.kill()


def _lines(command, replies, seconds):
    with tempfile.TemporaryDirectory() as home, ModelServer(*replies, subagent=_SUBTASK) as model:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        env = environment(Path(home), model.url)
        with subprocess.Popen(command, env=env, cwd=home, text=True, **pipes) as process:
            if command is ASKING:
                print(PROMPT_LINE, file=process.stdin, flush=True)
            else:
                process.stdin.close()
            timer, began = threading.Timer(seconds, _stop, [process.pid]), None
            for text in process.stdout:
                if text.startswith('{"'):
                    if began is None:
                        began = time.monotonic()
                        timer.start()
                    yield round(time.monotonic() - began, 2), _scrubbed(json.loads(text))
                elif text.startswith("Attempt"):
                    yield round(time.monotonic() - began, 2), text.partition("...")[0]
            timer.cancel()


if __name__ == "__main__":
    for name in sys.argv[1:] or _SCENES:
        lines = (json.dumps(each, separators=(",", ":")) for each in _lines(*_SCENES[name]))
        (FOLDER / f"{name}.jsonl").write_text("".join(f"{each}\n" for each in lines))
