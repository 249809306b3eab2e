"""Secrets are masked by name and by shape. The made-up ones here are joined at run time."""

import html
import json
from collections import namedtuple
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk._snapshot.masking import is_secret_key, masked, shown, shown_name
from agents_sdk._snapshot.notes import add_notes
from agents_sdk._snapshot.secrets import environment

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


EXACT = [
    "KEY=§",
    "key=§ other=1",
    "next=%2Fv1%3Fapi_key%3D§%26x%3D1",
    "next=%252Fv1%253Fapi_key%253D§%2526x%253D1",
    "db=postgres%3A%2F%2Fann%3A§%40db",
    "header=Bearer%20§",
    '{"key": "§"}',
    "{'Key': '§', 'size': 1}",
    '{"name": "API_TOKEN", "value": "§"}',
    '[{"name": "API_TOKEN", "value": "§"}, {"name": "HOME", "value": "/root"}]',
    '[{"value": "§", "name": "API_TOKEN"}, {"value": "/root", "name": "HOME"}]',
    '{\n  "Name": "/prod/db/password",\n  "Type": "SecureString",\n  "Value": "§"\n}',
    '{"key": "DB_PASSWORD", "value": "§"}',
    "V1EnvVar(name='DB_PASSWORD', value='§')",
    "ParameterKey=DBPassword,ParameterValue=§ ParameterKey=Size,ParameterValue=2",
    "az keyvault secret set --name db-password --value §",
    '<add key="ApiKey" value="§"/>',
    "<name>db.password</name><value>§</value>",
    '<wsse:Password Type="text">§</wsse:Password>',
    "<td>{&quot;token&quot;: &quot;§&quot;}</td>",
    "machine x login ann password §",
    "machine x\n  login ann\n  password §\nmachine y",
    "default login ann password §",
    "ALTER USER ann WITH PASSWORD '§'",
    "create role ann encrypted password '§' login;",
    "CREATE USER ann IDENTIFIED WITH caching_sha2_password BY '§';",
    "SET PASSWORD FOR 'ann'@'%' = '§';",
    "CREATE LOGIN ann WITH PASSWORD = N'§';",
    "dsn ann:§@tcp(db:3306)/orders",
    "jdbc:oracle:thin:ann/§@db:1521/orders",
    '<input type="password" id="p" value="§">',
    "ENV API_KEY §\nENV PORT 8080",
    "setenv DB_PASS §",
    "aws configure set aws_secret_access_key §",
    "requirepass §",
    "docker login -u ann -p § registry",
    "Incorrect API key provided: §",
    "Incorrect API key provided: §. You can find your API key in the settings.",
    "Invalid token '§' for this account",
    "The password for user ann is §.",
    "| password | § |",
    'client.setPassword("§")',
    "DB_PASSWORD:                  §",
    "Authorization: Bearer §",
    '{"api_keys": ["§"], "size": 1}',
    "api_keys:\n  - §\nsize: 1",
    "password: |\n§",
    "password: |\n  §\nuser: ann",
    "db:\r\n  password: >-\r\n    §\r\n  user: ann",
    "- name: DB_PASSWORD\n  value: §\n- name: HOME\n  value: /root",
    '- name: DB_PASSWORD\n  value: "§"',
    "- name: DB_PASSWORD\n  value: |\n    §\n- name: HOME",
    "- value: §\n  name: DB_PASSWORD\n- value: /root\n  name: HOME",
    "client-key-data: §",
    "\x1b[36mpassword\x1b[0m=\x1b[35m§\x1b[0m done",
    "İ 接続 password\uff1a§ 失敗",
]


@pytest.mark.parametrize("secret", [SECRET, "hunter2", "s3cr3t-Value_42", "qzjxvkwbnmplrtgh"])
def test_the_secret_is_masked_and_nothing_else(secret):
    for template in EXACT:
        expected = template.replace("§", "[masked]")
        assert masked(template.replace("§", secret)) == expected
        assert masked(expected) == expected


@pytest.mark.parametrize(
    "wrap", [json.dumps, repr, quote, html.escape, lambda text: json.dumps(json.dumps(text))]
)
def test_escaping_a_text_hides_no_secret_from_the_masking(wrap):
    for template in EXACT:
        if template.isascii() and "%25" not in template:
            assert SECRET[-12:] not in masked(wrap(template.replace("§", SECRET))), template


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("DB_PASSWORD=§ next", "a&b;c,d)e"),
        ("db:\n  password: § # old\n", "correct horse battery"),
        ("password: |\n  §\nuser: ann", "one\n\n  two\n    three"),
        ('secret = """§"""', "one\ntwo"),
        ("tool --password '§' next", "two words"),
        ("ALTER USER ann PASSWORD '§';", "it''s plain"),
        ("machine x login ann password §", "swordfish"),
        ("ENV API_KEY §", "swordfish"),
        ("Incorrect API key provided: §.", "swordfish"),
        ('{"key": "§"}', "CorrectHorseBattery"),
        ('{"key": "§"}', "swordfish"),
        ('{"key": "§"}', "my-secret-value"),
        ("{'Key': '§', 'value': 1}", "Swordfish"),
        ('Client(key="§")', "open_sesame"),
        ("key: '§'", "two words"),
        ('{"passwords": ["§"]}', 'one", "two'),
        ("Authorization: §", "SSWS abcdef"),
    ],
)
def test_a_secret_of_words_or_punctuation_is_masked_whole(template, secret):
    assert masked(template.replace("§", secret)) == template.replace("§", "[masked]")


@pytest.fixture
def environ(monkeypatch):
    monkeypatch.setattr(environment, "_last", ({}, environment.Known()))
    return monkeypatch


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ACME_SERVICE_TOKEN", "{}"),
        ("PGPASSWORD", "{}\n"),
        ("stripe_key", "{}"),
        ("DATABASE_URL", "postgresql://ann:{}@db/orders"),
        ("STORAGE", "Server=db;Password={};Pooling=true"),
    ],
)
def test_a_secret_of_the_environment_is_masked_wherever_it_stands(environ, name, value):
    text, expected = f"401 for {SECRET} at the gateway", "401 for [masked] at the gateway"
    assert shown_name(text) == text
    environ.setenv(name, value.format(SECRET))
    assert masked(text) == shown_name(text) == expected
    environ.delenv(name)
    add_notes(notes := {}, {"error": OSError(text)})
    assert notes == {"error": expected}


def test_a_secret_of_the_environment_is_found_when_escaped_or_cut(environ):
    environ.setenv("ONE_TOKEN", odd := 'p@ss/"word"+1')
    environ.setenv("LONG_TOKEN", long := "".join(f"{n}q" for n in range(2000)))
    environ.setenv("DB_PASSWORD", "swordfish")
    assert masked(f"/x/{quote(odd, safe='')} {json.dumps(odd)}") == '/x/[masked] "[masked]"'
    assert shown(f"got {long}", 64).startswith("got [masked]")
    assert masked("swordfish, swordfishes") == "[masked], swordfishes"


def test_the_settings_of_the_environment_are_no_secrets(environ):
    settings = {
        "PWD": "/srv/app1x",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/app/account.json",
        "TOKEN_URL": "https://login.example/oauth2",
        "SECRET_NAME": "prod-db",
        "POSTGRES_PASSWORD": "postgres",
        "MAX_TOKENS": "1000000",
        "USE_AUTH": "true",
    }
    for name, value in settings.items():
        environ.setenv(name, value)
    assert masked(text := " ".join(settings.values())) == text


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
        "max_tokens=1024",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "723ae07 Fix the token refresh",
        "The password is too short.",
        "The API key provided is incorrect.",
        "Failed password for root from 10.0.0.7 port 22",
        "password authentication failed for user ann",
        "Unexpected token 'export' in build/main2.js",
        "token expires_in=3600",
        "sorted(rows, key=lambda row: row.id)",
        "max(rows, key=operator.itemgetter(1))",
        "PRIMARY KEY (id), CONSTRAINT PK_CUSTOMER_ORDERS_TABLE",
        '{"key": "PROJ-123"} {"Key": "photos/2024/IMG_4a.jpg"} key=user:42:profile',
        '{"key": "id"} {"key": "report.pdf"} {"key": "user:42"} {"key": "2024-05-01"}',
        '{"name": "HOME", "value": "/root"}',
        "- name: DB_PASSWORD\n  valueFrom: {}\n- name: HOME\n  value: /root",
        "def get(key: FieldT, sort_keys=True, token=None):",
        "credentials:\n  user: ann",
        "GET /search?q=caf%C3%A9%20menu&page=2 100%",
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
        {"key": SECRET},
        {"key": "first", "name": "API_TOKEN", "value": SECRET},
        {"ParameterKey": "DBPassword", "ParameterValue": SECRET},
    ],
)
def test_a_note_is_masked_by_the_name_beside_the_secret(value):
    add_notes(notes := {}, {"context": value})
    assert SECRET not in json.dumps(notes)


@pytest.mark.parametrize(("value", "kept"), [("swordfish", "[masked]"), ("PROJ-123", "PROJ-123")])
def test_a_note_under_a_bare_key_is_masked_unless_it_is_plainly_no_secret(value, kept):
    add_notes(notes := {}, {"key": value})
    assert notes == {"key": kept}


def test_a_note_keeps_the_name_of_the_secret_that_it_hides():
    add_notes(notes := {}, {"tag": {"Key": "DB_PASSWORD", "Value": SECRET}})
    assert notes == {"tag": {"Key": "DB_PASSWORD", "Value": "[masked]"}}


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
     "-----BEGIN PRIVATE KEY-----", "password_", "('a", "mysql ", "token>", "auth=(", 'token="\\',
     "key=", "key=a ", "name: token\n", "password: |\n", "%25", "\\", "token is ", "machine ",
     "password: a ", "<token>", "token=['", "value:name:token ", "token=a,", "%20\n\n",
     "token ", "token given: .", "token(\"", "identified by ", "token:\n- ", "set password for ",
     "type='password'", "@tcp(:a", "identified by '"],
)  # fmt: skip
def test_no_pattern_backtracks_without_end(unit):
    """A quadratic pattern would need minutes for this, and so meet the test's timeout."""
    assert masked(unit * (300_000 // len(unit)) + " key")
