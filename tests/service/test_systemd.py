"""The files in systemd/, and what the daemon tells the service manager."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents_sdk.wire.judging.policy import Policy
from session_watchdog.cli import main
from session_watchdog.config.settings import Sources
from session_watchdog.util.sd_notify import Notifier
from support.servers import Broker, program

FOLDER = Path(__file__).parents[2] / "systemd"
UNITS = "session-watchdog.service", "session-watchdog-notify.service"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux alone")


def analyze(unit, *arguments):
    command = [program("systemd-analyze"), *arguments, FOLDER / unit]
    return subprocess.run(command, capture_output=True, text=True)


@on_linux
@pytest.mark.parametrize("unit", UNITS)
def test_systemd_accepts_every_line_of_the_unit(unit):
    result = analyze(unit, "verify", "--recursive-errors=no")
    assert result.returncode == 0 and unit not in result.stderr, result.stderr


@on_linux
@pytest.mark.parametrize("unit", UNITS)
def test_the_unit_is_exposed_at_2_or_less(unit):
    result = analyze(unit, "security", "--offline=true", "--threshold=20")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_example_settings_are_the_defaults_and_its_comments_load_too(tmp_path):
    settings = Sources({"config": str(FOLDER / "config.toml")}, {}).load()
    assert settings.needing_restart(Sources({}, {}).load()) == []
    assert settings.policy == Policy()

    enabled = tmp_path / "config.toml"
    enabled.write_text(re.sub(r"(?m)^#(?=\S)", "", (FOLDER / "config.toml").read_text()))
    policy = Sources({"config": str(enabled)}, {}).load().policy
    assert str(policy) == "2 rules, at most 10 aborts a second"


@pytest.mark.parametrize(("text", "status"), [("[policy]\nobserve = true", 0), ("nonsense", 2)])
def test_the_first_step_of_a_reload_fails_on_a_wrong_file(tmp_path, text, status):
    (config := tmp_path / "config.toml").write_text(text)
    first = re.search(r"ExecReload=\S+ session-watchdog (.*)", (FOLDER / UNITS[0]).read_text())
    env = {"SESSION_WATCHDOG_CONFIG": str(config)}
    assert CliRunner().invoke(main, first[1].split(), env=env).exit_code == status


def test_with_the_drop_in_mosquitto_keeps_a_burst_for_a_subscriber_who_is_away(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d" / "ours.conf").write_bytes((FOLDER / "mosquitto.conf").read_bytes())
    lines = "allow_anonymous true", f"include_dir {tmp_path / 'conf.d'}"
    with Broker(tmp_path, *lines).start() as broker:
        common = ["-h", "127.0.0.1", "-p", str(broker.port), "-t", "burst", "-q", "1"]
        subscriber = [program("mosquitto_sub"), *common, "-c", "-i", "slow"]
        burst = "".join(f"{number}\n" for number in range(1_500)).encode()
        subprocess.run([*subscriber, "-E"], check=True, timeout=30)
        subprocess.run([program("mosquitto_pub"), *common, "-l"], input=burst, check=True)
        assert subprocess.check_output([*subscriber, "-C", "1500"], timeout=30) == burst


def test_systemd_hears_ready_pings_reloads_and_stopping(service):
    daemon = service.start()
    service.wait_for_pings(3)
    service.reload("[policy]\nobserve = true")
    service.reload("nonsense", outcome="reload_refused")
    service.wait_for_pings(1)
    assert daemon.terminate() == 0
    heard = [re.sub(r"USEC=\d+", "USEC=n", m) for m in service.heard() if m != "WATCHDOG=1"]
    assert heard == [
        "READY=1\nSTATUS=Policy: default rules",
        "RELOADING=1\nMONOTONIC_USEC=n",
        "READY=1\nSTATUS=Policy: observe, never abort",
        "RELOADING=1\nMONOTONIC_USEC=n",
        "READY=1\nSTATUS=The last reload was refused; see the log. Policy: observe, never abort",
        "STOPPING=1",
    ]


def pings(listener, rounds, **environment):
    """`rounds` has the time and the namespace of each round. Returns the times of the pings."""
    now, times = 0, []
    environment = {"NOTIFY_SOCKET": listener.getsockname(), **environment}
    notifier = Notifier(["a", "b"], environment, lambda: now)
    for now, namespace in rounds:
        notifier.scan_finished(namespace)
        try:
            assert listener.recv(100) == b"WATCHDOG=1"
            times.append(now)
        except BlockingIOError:
            pass
    return times


def test_one_stuck_scan_stops_the_pings(listener):
    rounds = [(0, "a"), (0.1, "b"), (0.2, "a"), (0.3, "b"), (2, "a"), (5, "a"), (9, "a"), (40, "b")]
    assert pings(listener, rounds, WATCHDOG_USEC="30000000") == [0.1, 2, 40]


def test_there_are_no_pings_unless_they_are_asked_of_this_process(listener):
    rounds = [(0, "a"), (1, "b")]
    assert pings(listener, rounds) == []
    assert pings(listener, rounds, WATCHDOG_USEC="1000", WATCHDOG_PID=str(os.getppid())) == []


@on_linux
def test_an_abstract_socket_works_and_a_missing_one_does_no_harm(namespace):
    notifier = Notifier([], {"NOTIFY_SOCKET": f"@{namespace}"})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{namespace}")
        notifier.stopping()
        assert listener.recv(100) == b"STOPPING=1"
    notifier.stopping()
