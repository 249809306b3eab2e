import json

import pytest

from session_watchdog.control.checks import redis_findings
from session_watchdog.store.probe import Probe
from support.servers import free_port


def findings(stack, *flags, status):
    done = stack.cli("doctor", "--json", *flags)
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    return {each["check"]: (each["result"], each["summary"]) for each in json.loads(done.stdout)}


def test_a_healthy_system_passes_and_is_left_as_it_was(stack):
    leader, statuses = stack.client.hget(stack.keys.meta, "leader"), len(stack.alerts.statuses)
    done = stack.cli("doctor")
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["ok", check] for check in ("settings", "redis", "memory", "daemon", "broker", "snapshots")
    ]
    stack.watched_for(0.2)
    assert stack.client.hget(stack.keys.meta, "leader") == leader
    assert (stack.alerts.events, len(stack.alerts.statuses)) == ([], statuses)


def test_no_daemon_and_an_evicting_redis_are_warnings(private_stack):
    private_stack.client.config_set("maxmemory", "1gb")
    private_stack.client.config_set("maxmemory-policy", "allkeys-lru")
    found = findings(private_stack, status=0)
    assert found["daemon"][0] == "warning" and "session-watchdog serve" in found["daemon"][1]
    assert found["memory"][0] == "warning" and "noeviction" in found["memory"][1]
    assert private_stack.client.dbsize() == 0 and not private_stack.snapshot_dir.exists()


def test_each_broken_part_is_named_without_its_password(idle_stack, tmp_path):
    (tmp_path / "file").touch()
    found = findings(
        idle_stack,
        *("--redis", f"redis://me:hunter2@127.0.0.1:{free_port()}"),
        *("--mqtt", f"mqtt://me:hunter2@127.0.0.1:{free_port()}"),
        *("--snapshot-dir", tmp_path / "file" / "snapshots"),
        status=1,
    )
    for check, mend in (
        ("redis", "--redis"),
        ("broker", "--mqtt"),
        ("snapshots", "--snapshot-dir"),
    ):
        result, summary = found[check]
        assert result == "failed" and mend in summary and "hunter2" not in summary


def test_bad_settings_are_a_finding(idle_stack, tmp_path):
    (tmp_path / "settings.toml").write_text('redsi = "x"\n')
    found = findings(idle_stack, "--config", tmp_path / "settings.toml", status=1)
    assert found["settings"][0] == "failed" and "redsi" in found["settings"][1]


@pytest.mark.parametrize(
    ("command", "mend"),
    [
        ("ACL SETUSER default -eval -evalsha", "EVALSHA"),
        ("ACL SETUSER default -info", "+info"),
        ("ACL SETUSER default -time", "+time"),
        ("ACL SETUSER default -hmget", "+hmget"),
        ("CONFIG SET maxmemory 1", "Raise its maxmemory"),
        ("REPLICAOF 127.0.0.1 {unused_port}", "primary"),
    ],
)
def test_a_redis_that_cannot_do_the_job_fails(private_stack, command, mend):
    private_stack.client.execute_command(*command.format(unused_port=free_port()).split())
    result, summary = findings(private_stack, status=1)["redis"]
    assert result == "failed" and mend in summary


@pytest.mark.parametrize(
    ("version", "result"), [("6.0.16", "failed"), ("6.2.0", "ok"), ("10.0.1", "ok")]
)
def test_versions_are_compared_as_numbers(version, result):
    found = Probe({"redis_version": version}, None, None, 1, 0)
    assert next(redis_findings("here", found)).result == result
