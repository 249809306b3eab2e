"""Secrets are masked by name and by shape. The made-up ones here are joined at run time."""

import json
from collections import namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk._snapshot.masking import is_secret_key, masked, shown
from agents_sdk._snapshot.notes import add_notes

SECRET = "Zx9" + "q7Lm2" * 7


@pytest.mark.parametrize(
    "template",
    [
        "Authorization: Bearer {}",
        "authorization: basic {}",
        "bearer {}",
        "sk-{}",
        "sk-ant-api03-{}",
        "ghp_{}",
        "xoxb-{}",
        "AIza{}",
        "eyJhbGciOiJ.{}.abc",
        "postgresql://ann:{}@db/orders",
        "redis://:{}@cache:6379",
        "https://ann:p@ss/{}@host",
        "https://host/v1?key={}&page=2",
        "https://host/v1?a=1&access_token={}",
        "OPENAI_API_KEY={} python agent.py",
        "Client(api_key='{}')",
        'password: str = "{}"',
        '{{"password": "two words {}"}}',
        '{{\\"client_secret\\": \\"{}\\"}}',
        "headers['X-Api-Key'] = '{}'",
        "Cookie: theme=dark; session={}",
        "mysql --password {} orders",
        "curl -u ann:{} https://host",
        "curl -uann:{} https://host",
        "curl --user=ann:{} https://host",
        "mysql -uroot -p{} orders",
        "redis-cli -h cache -a {} ping",
        "sshpass -p {} ssh host",
        "git clone https://{}@host/repo.git",
        "git clone https://{}:x-oauth-basic@host/repo.git",
        "postgresql://ann:it's{}@db/orders",
        "https://hooks.slack.com/services/T0/B0/{}",
        "https://api.telegram.org/bot123456789:{}/sendMessage",
        "Authorization: ApiKey {}",
        "Authorization: Bot {}",
        '{{"password": "it\'s {}"}}',
        '{{"password": "a\\"b{}"}}',
        "password='a\"b{}'",
        'password = """{}"""',
        "password=SecretStr('{}')",
        "password => '{}'",
        "<password>{}</password>",
        "dbPass={}",
        "stripeKey: {}",
        "jwt={}",
        "API_KEY_2={}",
        "SECRET_KEY_BASE={}",
        "get(url, auth=('ann', '{}'))",
        "os.getenv('OPENAI_API_KEY', '{}')",
        "[('x-api-key', '{}')]",
        "run(['tool', '--token', '{}'])",
        "first line\\nsk-{}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}",
    ],
)
def test_a_secret_is_masked(template):
    result = masked(template.format(SECRET))
    assert SECRET[-12:] not in result
    assert "[masked]" in result


@pytest.mark.parametrize(
    "text",
    [
        "call_model",
        "max_tokens=512",
        "prompt tokens: 12",
        "https://host:8443/users/@ann",
        "task-scheduler-for-the-nightly-run",
        "Basic understanding",
        "if token == expected:",
        "sorted(rows, key=len)",
        "agent.py:57 in get_token",
        "auth.py:12 in login",
        "bypass=true",
        "MAX_TOKENS=512",
        "token_limit=512",
        "mkdir -p reports",
        "ssh://git@host/repo.git",
        "except KeyError:",
    ],
)
def test_plain_text_is_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    "key",
    ["password", "DB_PASSWORD", "apiKey", "x-api-key", "token", "refreshToken", "Authorization",
     "client_secret", "aws_secret_access_key", "private_key_pem", "Set-Cookie", "credentials",
     "dbPass", "stripeKey", "jwt"],
)  # fmt: skip
def test_a_secret_name_is_known(key):
    assert is_secret_key(key)


@pytest.mark.parametrize(
    "key", ["tokens", "max_tokens", "token_count", "author", "monkey", "secretary"]
)
def test_a_plain_name_is_not(key):
    assert not is_secret_key(key)


@pytest.mark.parametrize(
    "value",
    [
        namedtuple("Login", "host user password")("db", "ann", SECRET),
        [{"name": "DB_PASSWORD", "value": SECRET}],
        {"Value": SECRET, "Key": "x-api-key"},
    ],
)
def test_a_note_is_masked_by_the_name_beside_the_secret(value):
    add_notes(notes := {}, {"context": value})
    assert SECRET not in json.dumps(notes)


def test_a_cut_note_of_bytes_tells_its_whole_size():
    add_notes(notes := {}, {"body": b"x" * 100_000})
    assert notes["body"].endswith("[cut from 100000 characters]")


@pytest.mark.parametrize(
    "name",
    ["auth", "connection_string", "credential", "dsn", "jwt", "api_key", "otp", "passphrase", "pin",
     "pwd", "secret", "signature", "TOKEN"],
)  # fmt: skip
def test_each_name_is_found_in_text(name):
    assert masked(f"{name}=1234") == f"{name}=[masked]"


@given(st.integers(0, 80))
def test_a_cut_never_shows_the_start_of_a_secret(padding):
    assert SECRET[:4] not in shown(f"{'x' * padding} https://ann:{SECRET}@host", 64)


@pytest.mark.parametrize(
    "unit",
    ["a", "://a:", "sk-", "-", " -", "password", "password=", "eyJaaaaaa", "Basic ", "cookie:",
     "-----BEGIN PRIVATE KEY-----", "password_", "('a", "mysql ", "token>", "auth=(", 'token="\\'],
)  # fmt: skip
def test_no_pattern_backtracks_without_end(unit):
    """A quadratic pattern would need minutes for this, and so meet the test's timeout."""
    assert masked(unit * (300_000 // len(unit)) + " key")
