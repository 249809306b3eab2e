"""The generated reference is current, and complete."""

import re
import runpy
from pathlib import Path

import click
import pytest

from session_watchdog.cli import main
from session_watchdog.config.file import read_file
from session_watchdog.config.keys import NOTIFY_KEYS, POLICY_KEYS, RULE_KEYS, SETTINGS
from session_watchdog.config.values import SettingsError

SCRIPT = Path(__file__).parents[2] / "scripts" / "generate_reference.py"
PAGES = runpy.run_path(str(SCRIPT))["pages"]()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_page_is_current(path):
    assert path.read_text() == PAGES[path], f"Run `python scripts/{SCRIPT.name}`."


def test_every_flag_has_help_and_is_in_the_reference():
    text, commands = "".join(PAGES.values()), [main]
    for command in commands:
        if isinstance(command, click.Group):
            commands += (command.get_command(None, name) for name in command.list_commands(None))
            continue
        for option in command.params:
            if isinstance(option, click.Option):
                assert option.help and re.search(f"`{option.opts[0]}[ `]", text), option
    assert len(commands) > 16


@pytest.mark.parametrize(
    ("table", "described"),
    [
        ("", {"version", "policy", "notify", *(k for k, s in SETTINGS.items() if s.is_in_file)}),
        ("[notify]", set(NOTIFY_KEYS)),
        ("[policy]", {"rules", *POLICY_KEYS}),
        ("[[policy.rules]]", set(RULE_KEYS)),
    ],
)
def test_the_described_keys_are_those_that_the_file_takes(tmp_path, table, described):
    (path := tmp_path / "config.toml").write_text(f"{table}\nzzzz = 1\n")
    with pytest.raises(SettingsError) as raised:
        read_file(path)
    assert set(re.findall(r"\w+", str(raised.value).partition("Use one of:")[2])) == described
