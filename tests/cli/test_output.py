"""What holds for every command: names stay text, and failures give no traceback."""

import os
import re
import subprocess

import pytest

from session_watchdog.util.text import printable
from support.servers import free_port
from support.stack import COMMAND
from support.waiting import PATIENCE

NAME = "-rf [bold red]x[/] [/oops] :smile: \x1b]0;title\x07\x9b2J\n*?{a} 日本語 \u202eé"


def test_any_name_works_as_an_argument_and_stays_text(stack, read_json, on_terminal):
    stack.agent(f"""
        name = {NAME!r}
        with Watchdog(service=name).session(name, labels={{"k": name}}) as s, s.step(name):
            s.note(**{{name: [name]}})
            time.sleep(600)
    """)
    stack.wait_for_step(NAME)
    assert [each["sessionId"] for each in read_json(stack, "ps", f"--session={NAME}")] == [NAME]
    outputs = [
        on_terminal(stack, 1000, *arguments)
        for arguments in (["ps"], ["snapshot", "--", NAME], ["abort", "--", NAME], ["incidents"])
    ]
    incident = stack.alerts.wait("session_aborted", sessionId=NAME)["incidentId"]
    outputs.append(on_terminal(stack, 1000, "show", incident))
    for output in outputs:
        unstyled = re.sub(r"\x1b\[[0-9;]*m", "", output)
        assert printable(NAME) in unstyled
        assert all(line == printable(line) for line in unstyled.split("\n"))
    assert stack.cli("show", incident, "--json").stdout.isascii()

    in_ascii = stack.cli("show", incident, env={"PYTHONIOENCODING": "ascii"})
    assert in_ascii.returncode == 0 and r"\u65e5" in in_ascii.stdout


@pytest.mark.parametrize("command", ["ps", "incidents", "show abc", "abort job", "snapshot job"])
def test_with_redis_down_there_is_one_message(idle_stack, command):
    port = free_port()
    done = idle_stack.cli(*command.split(), "--redis", f"redis://me:hunter2@127.0.0.1:{port}")
    assert (done.returncode, done.stdout) == (1, "")
    assert str(port) in done.stderr and "--redis" in done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("session", ["", "x" * 257, os.fsdecode(b"\xff")])
def test_an_impossible_session_id_is_refused(idle_stack, session):
    done = idle_stack.cli("abort", session)
    assert done.returncode == 1 and done.stderr.startswith("Error: The session id")


@pytest.mark.parametrize("command", ["ps", "doctor"])
def test_a_closed_pipe_is_no_error_to_report(idle_stack, file_runs, start_cli, command):
    file_runs(idle_stack, [{"id": "job"}])
    reader, writer = os.pipe()
    os.close(reader)
    started = start_cli(idle_stack, command, stdout=writer)
    os.close(writer)
    assert started.communicate(timeout=PATIENCE)[1] == ""


@pytest.mark.parametrize("command", [["doctor"], []])
def test_a_url_without_its_flag_is_repeated_without_its_password(command):
    url = f"redis://ann:hunter2@127.0.0.1:{free_port()}"
    done = subprocess.run([*COMMAND, *command, url], capture_output=True, text=True)
    assert done.returncode == 2
    assert "@127.0.0.1" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Only Linux has /dev/full.")
def test_output_to_a_full_disk_gets_a_message(stack):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, "ps", "--json"],
            env=os.environ | stack.env,
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 1
    assert done.stderr.endswith("Free some space, or send it elsewhere.\n")


def test_invisible_characters_are_shown_and_joined_scripts_are_not():
    assert printable("pay\u200b\u200f\U000e0041") == r"pay\u200b\u200f\U000e0041"
    assert printable(joined := "\U0001f469\u200d\U0001f4bb \u06cc\u200c\u062e") == joined
