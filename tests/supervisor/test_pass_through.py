"""A command behaves under `run` as it does without."""

import random
import signal
import socket
import subprocess
import sys

import pytest

from support.servers import free_port
from support.waiting import PATIENCE


@pytest.mark.parametrize("flags", [(), ("--no-pty",)])
def test_bytes_pass_unchanged_and_the_streams_stay_apart(start, flags):
    data = bytes(range(256)) + b"\r\n\n" + random.Random(1).randbytes(1 << 20)
    process = start("sh", "-c", r"cat; printf 'a\r\nb\n' >&2; exit 7", flags=flags)
    assert process.communicate(data, PATIENCE) == (data, b"a\r\nb\n")
    assert process.returncode == 7


def test_streams_that_share_a_file_keep_their_order(start):
    script = "for n in $(seq 200); do echo $n; echo $n >&2; done"
    output, _ = start("sh", "-c", script, stderr=subprocess.STDOUT).communicate(timeout=PATIENCE)
    assert output.split() == [b"%d" % n for n in range(1, 201) for _ in "ab"]


def test_output_to_a_pipe_asks_for_no_colours_and_no_pager(start):
    process = start("sh", "-c", "echo $NO_COLOR $PAGER", env={"PAGER": "less"})
    assert process.communicate(timeout=PATIENCE)[0] == b"1 cat\n"


def test_signals_reach_the_command_and_its_death_by_one_is_ours(stack, start):
    script = "trap 'echo usr1' USR1; echo ready; while :; do sleep 0.05; done"
    process = start("sh", "-c", script)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == b"usr1\n"
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM
    stack.watched_for(0.5)
    assert (stack.alerts.types(), stack.live_sessions()) == (["session_stopped"], [])


def test_a_reader_that_leaves_ends_the_writer_as_a_pipe_would(start):
    process = start("yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert process.wait(PATIENCE) == -signal.SIGPIPE


def test_a_process_that_stays_behind_keeps_its_output_and_does_not_keep_us(start):
    process = start("sh", "-c", "exec 3<&0; (read line <&3; echo $line) & echo first")
    assert process.wait(PATIENCE) == 0
    assert process.communicate(b"later\n", PATIENCE)[0] == b"first\nlater\n"


@pytest.mark.parametrize(("mode", "status", "mend"), [(None, 127, "PATH"), (0o644, 126, "chmod")])
def test_a_command_that_cannot_start_gets_one_message(start, tmp_path, mode, status, mend):
    path = tmp_path / "agent"
    if mode:
        path.touch(mode)
    process = start(path)
    (line,) = process.communicate(timeout=PATIENCE)[1].decode().splitlines()
    assert process.returncode == status and str(path) in line and mend in line


@pytest.mark.parametrize("flags", [("--idle", "0"), ("--kill-after", "nan"), ("--session", "")])
def test_a_bad_option_is_refused_before_the_command_starts(start, flags):
    process = start("echo", "ran", flags=flags)
    output, complaint = process.communicate(timeout=PATIENCE)
    assert (process.returncode, output) == (2, b"")
    assert flags[0].encode() in complaint and b"Traceback" not in complaint


def test_with_redis_away_the_command_runs_and_the_password_stays_secret(start):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    process = start("sh", "-c", "read line; echo $line; exit 3", flags=("--redis", url))
    warning = process.stderr.readline()
    assert b"unwatched" in warning and b"hunter2" not in warning
    assert process.communicate(b"done\n", PATIENCE) == (b"done\n", b"")
    assert process.returncode == 3


def test_readiness_is_passed_on_to_a_service_manager_that_we_ping_ourselves(
    start, tmp_path_factory
):
    path = str(tmp_path_factory.mktemp("s") / "n")
    script = """if True:
        import os, socket
        assert "WATCHDOG_PID" not in os.environ and os.environ["WATCHDOG_USEC"] == "90000000"
        message = b"READY=1\\nMAINPID=1\\nSTATUS=up"
        sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        sender.sendto(message, os.environ["NOTIFY_SOCKET"])
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(PATIENCE)
        env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "600000000", "WATCHDOG_PID": "1"}
        process = start(sys.executable, "-c", script, flags=("--idle", "90s"), env=env)
        assert {manager.recv(100), manager.recv(100)} == {b"READY=1\nSTATUS=up", b"WATCHDOG=1"}
    assert process.wait(PATIENCE) == 0
