"""Secrets are masked by name and by shape. The made-up ones here are joined at run time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk._snapshot.masking import is_secret_key, masked, shown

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
    ],
)
def test_plain_text_is_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    "key",
    ["password", "DB_PASSWORD", "apiKey", "x-api-key", "token", "refreshToken", "Authorization",
     "client_secret", "aws_secret_access_key", "private_key_pem", "Set-Cookie", "credentials"],
)  # fmt: skip
def test_a_secret_name_is_known(key):
    assert is_secret_key(key)


@pytest.mark.parametrize(
    "key", ["tokens", "max_tokens", "token_count", "author", "monkey", "secretary"]
)
def test_a_plain_name_is_not(key):
    assert not is_secret_key(key)


@given(st.integers(0, 80))
def test_a_cut_never_shows_the_start_of_a_secret(padding):
    assert SECRET[:4] not in shown(f"{'x' * padding} https://ann:{SECRET}@host", 64)


@pytest.mark.parametrize(
    "unit",
    ["a", "://a:", "sk-", "-", " -", "password", "password=", "eyJaaaaaa", "Basic ", "cookie:",
     "-----BEGIN PRIVATE KEY-----"],
)  # fmt: skip
def test_no_pattern_backtracks_without_end(unit):
    """A quadratic pattern would need minutes for this, and so meet the test's timeout."""
    assert masked(unit * (300_000 // len(unit)))
