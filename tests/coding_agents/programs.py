"""The real programs, each set up to talk to a local model server and to nothing else."""

import json
import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = ROOT / ".tools/coding-agents/node_modules/.bin"
PROMPT = "Tidy the shed."

COMMANDS = {
    "claude": [
        *("claude", "-p", PROMPT, "--output-format", "stream-json", "--verbose"),
        *("--include-partial-messages", "--model", "claude-sonnet-4-5", "--allowedTools=Bash"),
    ],
    "codex": ["codex", "exec", "--json", "--skip-git-repo-check", "-m", "gpt-5", PROMPT],
    "gemini": [
        *("gemini", "--output-format", "stream-json", "-m", "gemini-2.5-pro", "-p", PROMPT),
        *("--allowed-tools", "run_shell_command"),
    ],
}
UNSTREAMED = [each for each in COMMANDS["claude"] if each != "--include-partial-messages"]
ASKING = [*UNSTREAMED[:2], *UNSTREAMED[3:-1], "--permission-prompt-tool", "stdio"]
ASKING += "--input-format", "stream-json"
PROMPT_LINE = json.dumps({"type": "user", "message": {"role": "user", "content": PROMPT}})

_CODEX_CONFIG = """\
model_provider = "local"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.local]
name = "local"
base_url = "{url}/v1"
env_key = "LOCAL_API_KEY"
wire_api = "responses"
"""
_GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "tools": {"useRipgrep": False},
}


def environment(home, url):
    """All of it: no key, proxy or setting of the person who runs the tests gets through."""
    for name, text in (
        (".codex/config.toml", _CODEX_CONFIG.format(url=url)),
        (".gemini/settings.json", json.dumps(_GEMINI_SETTINGS)),
    ):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return {
        "HOME": str(home),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'watchdog'}",
        "CLAUDE_CODE_TMPDIR": str(home),
        "SHELL": "/bin/bash",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "made-up-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "LOCAL_API_KEY": "made-up-key",
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "made-up-key",
    }
