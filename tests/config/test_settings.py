"""Where settings come from, and what a wrong one is told."""

import gc
import math
import subprocess
import tomllib
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk.wire.judging.policy import Policy, Rule
from session_watchdog.cli import main
from session_watchdog.cli.options import DURATION, with_settings
from session_watchdog.config.file import BYTES_MAX, RULES_MAX
from session_watchdog.config.settings import Sources
from session_watchdog.config.values import SettingsError
from support.servers import program

FULL = """\
version = 1
redis = "redis://file:1"
mqtt = "mqtt://file:2"
namespace = ["zoë", "b c"]
snapshot_dir = "kept"

[policy]
aborts_per_second = 0.5

[[policy.rules]]
service = "billing-*"
labels = { tier = "batch" }
reason = ["no_progress", "repetition"]
action = "alert"
"""


@pytest.fixture
def load(tmp_path):
    def load(content, environment=None, **flags):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Sources({"config": str(path), **flags}, environment or {}).load()

    return load


def invoke(*arguments, env=None):
    found = []

    @click.command()
    @with_settings
    def command(settings):
        found.append(settings)

    result = CliRunner().invoke(command, arguments, env=env, catch_exceptions=False)
    return result, found and found[0]


def test_the_defaults_are_loopback_and_the_state_folder(tmp_path):
    _, settings = invoke(env={"XDG_STATE_HOME": str(tmp_path)})
    assert str(settings.redis) == "redis://127.0.0.1:6379"
    assert str(settings.mqtt) == "mqtt://127.0.0.1:1883"
    assert (settings.namespaces, settings.policy) == (("default",), Policy())
    assert settings.snapshot_dir == tmp_path / "session-watchdog" / "snapshots"


@pytest.mark.parametrize(
    "saved",
    [FULL, "\ufeff" + FULL, FULL.replace("\n", "\r\n"), FULL.rstrip(), FULL.replace('"', "'")],
    ids=["plain", "byte order mark", "CRLF", "no last newline", "single quotes"],
)
def test_a_file_means_the_same_however_it_was_saved(load, tmp_path, saved):
    settings = load(saved)
    assert (str(settings.redis), str(settings.mqtt)) == ("redis://file:1", "mqtt://file:2")
    assert (settings.namespaces, settings.snapshot_dir) == (("zoë", "b c"), tmp_path / "kept")
    rule = Rule("alert", ("billing-*",), ("no_progress", "repetition"), {"tier": "batch"})
    assert settings.policy == Policy((rule,), aborts_per_second=0.5)


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    variables = {
        "SESSION_WATCHDOG_REDIS_URL": "redis://variable:1",
        "SESSION_WATCHDOG_MQTT_URL": "mqtt://variable:2",
        "SESSION_WATCHDOG_NAMESPACE": "",
    }
    settings = load(FULL, variables, redis="redis://flag:1", snapshot_dir="here")
    assert (str(settings.redis), str(settings.mqtt)) == ("redis://flag:1", "mqtt://variable:2")
    assert (settings.namespaces, settings.snapshot_dir) == (("zoë", "b c"), Path.cwd() / "here")


def test_the_namespace_variable_is_one_name_whatever_it_holds():
    _, settings = invoke(env={"SESSION_WATCHDOG_NAMESPACE": "team a, b"})
    assert settings.namespaces == ("team a, b",)


def test_tls_files_in_a_url_are_relative_to_the_file(load, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=ca"
    command = [program("openssl"), *request.split(), "-keyout", "key", "-out", "our ca.pem"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    settings = load("""
        redis = "rediss://file?ssl_ca_certs=our%20ca.pem"
        mqtt = "mqtts://file?cafile=our%20ca.pem"
    """)
    expected = str(tmp_path / "our ca.pem")
    assert (settings.redis.tls["ssl_ca_certs"], settings.mqtt.cafile) == (expected, expected)


def test_actions_and_reasons_may_be_in_capitals(load):
    policy = load('[[policy.rules]]\naction = "ALERT"\nreason = "Repetition"').policy
    assert policy.rules == (Rule("alert", reasons=("repetition",)),)


def test_a_tilde_is_the_home_folder(load):
    assert load('snapshot_dir = "~/kept"').snapshot_dir == Path.home() / "kept"


def test_other_commands_take_one_namespace_and_say_which(tmp_path):
    result, _ = invoke("--namespace", "a", "--namespace", "b")
    assert (result.exit_code, "Give it once" in result.output) == (2, True)
    (tmp_path / "c.toml").write_text(FULL, encoding="utf-8")
    result, settings = invoke("--config", str(tmp_path / "c.toml"))
    assert (settings.namespace, "Using the namespace 'zoë'" in result.output) == ("zoë", True)


RULE = '[[policy.rules]]\naction = "alert"\n'
MISTAKES = [
    ('version = 2\nfuture = "x"', "version: 2 is newer", "Upgrade"),
    ('version = "1"', 'version: "1" is not a version', "version = 1"),
    ("version = true", "version: true is not", "version = 1"),
    ('reddis = "x"', '"reddis" is not a setting', 'Did you mean "redis"?'),
    ('snapshot-dir = "x"', '"snapshot-dir"', 'Did you mean "snapshot_dir"?'),
    ('REDIS_URL = "x"', '"REDIS_URL"', 'Did you mean "redis"?'),
    ("zzz = 1", '"zzz" is not a setting', "Use one of: version, redis"),
    ('"\\u001b[2J" = 1', '"\\u001b[2J" is not a setting', "Use one of"),
    ("observe = true", '"observe" is in the wrong place', "under [policy]"),
    (RULE + 'redis = "x"', '"redis" in rule 1 is in the wrong place', "at the top"),
    ("[[rules]]", '"rules" is not a setting', "[[policy.rules]]"),
    ("[policy.rules]", "rules under [policy]: A table", "double brackets"),
    ('policy = "alert"', 'policy: "alert" is not a table', "[policy]"),
    ("redis = 6379", "redis: 6379 is not text", "in quotes"),
    ('redis = "localhost:1"', "redis: 'localhost:1'", "redis://"),
    ('mqtt = "http://x"', "mqtt: 'http://x'", "mqtt://"),
    ("namespace = []", "namespace: [] is empty", "Leave it out"),
    ('namespace = ""', "namespace: It is empty", "Give a value"),
    ('namespace = ["a", 7]', "namespace: 7 is not text", "in quotes"),
    (f'namespace = "{"n" * 65}"', "65 bytes", "1 to 64"),
    (f"namespace = {[str(n) for n in range(65)]}", "65 namespaces", "several daemons"),
    ('snapshot_dir = "a\\u0000"', "snapshot_dir:", "NUL"),
    ('[policy]\nobserve = "false"', 'observe under [policy]: "false"', "without quotes"),
    *(
        (f"[policy]\naborts_per_second = {bad}", f"[policy]: {bad} is not a rate", "above 0")
        for bad in ("0", "-1", "nan", "inf", "true", '"10"')
    ),
    ("[policy]\naborts_per_second = 0x" + "f" * 9000, "A huge number", "above 0"),
    (RULE + '[[policy.rules]]\nservice = "a"', "Rule 2 has no action", 'action = "abort"'),
    ('[[policy.rules]]\naction = "abrot"', 'action in rule 1: "abrot"', 'mean "abort"?'),
    (RULE + 'reason = "no-progress"', 'reason in rule 1: "no-progress"', '"no_progress"?'),
    (RULE + "service = []", "service in rule 1: [] is empty", "Leave it out"),
    (RULE + "labels = { tier = 1 }", 'labels in rule 1: 1, for the label "tier"', "in quotes"),
    (RULE + 'labels = ["a"]', 'labels in rule 1: ["a"] is not a table', "labels = {"),
    (RULE * (RULES_MAX + 1), f"{RULES_MAX + 1} rules", "Merge"),
    ("\nredis = redis://x", "line 2", 'key = "text"'),
    ("namespace = \u201ca\u201d", "line 1", "straight quotes"),
    ("a = " + "[" * 9000, "too deeply nested", "Remove"),
    ("#" * (BYTES_MAX + 1), "larger than 256 KiB", "shorten"),
    ("\na" + ".a" * 120_000 + "=1", "Line 2 has more than 16 names", "shorten"),
    ("[a" + """ . "\\"." .'b'""" * 8 + "]", "Line 1 has more than 16 names", "shorten"),
    ("".join(f"[t{n}.a.a.a]\n" for n in range(6000)), "more than 16,384 dots", "shorten"),
    (FULL.encode("utf-16"), "Line 1 is not UTF-8", "Save the file as UTF-8"),
    (FULL.encode("cp1252"), "Line 4 is not UTF-8", "Save the file as UTF-8"),
]


@pytest.mark.parametrize(("content", "fault", "mend"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_gets_one_line_with_file_key_value_and_mend(load, tmp_path, content, fault, mend):
    gc.collect()  # Or other tests' finalizers could run, and fail, at the parser's recursion limit.
    with pytest.raises(SettingsError) as refusal:
        load(content, redis="redis://overridden:1")
    message = str(refusal.value)
    assert message.startswith(f"{tmp_path / 'config.toml'}: ") and message.isprintable()
    assert fault in message and mend in message


@pytest.mark.parametrize(
    "line",
    [
        'redis = "http://u:hunter2@h"',
        'redis = ["redis://u:hunter2@h"]',
        'redis = { password = "hunter2" }',
        'mqtt = "mqtt://u:hunter2@h:port"',
        "mqtt = mqtt://u:hunter2@h",
        'password = "hunter2"',
    ],
)
def test_no_refusal_shows_a_password(load, line):
    with pytest.raises(SettingsError) as refusal:
        load(line)
    assert "hunter2" not in str(refusal.value)


def test_any_value_at_any_key_is_read_or_refused(load):
    lines = [line for line in FULL.splitlines() if line]
    scalars = st.sampled_from(["1", "-0.0", "nan", "true", '""', '"a"', "1979-05-27", "07:32:00"])
    values = st.recursive(
        scalars,
        lambda inner: (
            st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
            | inner.map(lambda item: f"{{ rules = {item} }}")
        ),
    )

    @given(st.sampled_from([line for line in lines if " = " in line]), values)
    def check(line, value):
        content = FULL.replace(line, f"{line.partition(' = ')[0]} = {value}")
        tomllib.loads(content)
        try:
            assert load(content).namespaces
        except SettingsError as error:
            assert line.partition(" = ")[0] in str(error)

    check()


@pytest.mark.parametrize(
    ("arguments", "env", "start"),
    [
        (["--redis", "nonsense"], {}, "--redis: 'nonsense'"),
        (["--snapshot-dir", ""], {}, "--snapshot-dir: It is empty"),
        ([], {"SESSION_WATCHDOG_MQTT_URL": "nonsense"}, "SESSION_WATCHDOG_MQTT_URL: 'nonsense'"),
        (["--config", "/no/such.toml"], {}, "/no/such.toml: The settings file cannot be read"),
        (["--config", "/"], {}, "/: The settings file cannot be read"),
    ],
)
def test_the_command_line_names_the_source_and_exits_with_2(arguments, env, start):
    result, _ = invoke(*arguments, env=env)
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert result.output.startswith(f"Error: {start}")


def test_the_help_names_each_variable():
    text = CliRunner().invoke(main, ["serve", "--help"], catch_exceptions=False).output
    for name in ("REDIS_URL", "MQTT_URL", "NAMESPACE", "SNAPSHOT_DIR", "CONFIG"):
        assert f"SESSION_WATCHDOG_{name}" in text


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400), ("250ms", 0.25), ("inf", math.inf)],
)
def test_a_duration_is_seconds_or_has_units(text, seconds):
    assert DURATION.convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["0", "0s", "-5", "-5s", "nan", "", "5x", "1,5s", "5m30"])
def test_a_wrong_duration_is_refused_with_examples(text):
    with pytest.raises(click.BadParameter, match=f"'{text}' is not a duration.*90s, 5m"):
        DURATION.convert(text, None, None)
