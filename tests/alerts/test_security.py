"""TLS, client certificates and passwords, against Mosquitto."""

import socket
import subprocess

import pytest

from session_watchdog.mqtt import connection
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.probe import check_broker
from support.event_log import take
from support.servers import Broker, free_port, program

LOGIN = "daemon:p%40ss%2Fword"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls+files")

    def run(name, words):
        subprocess.run([program(name), *words.split()], cwd=folder, check=True, capture_output=True)

    def make(name):
        run("openssl", f"ecparam -name prime256v1 -genkey -noout -out {name}.key")
        run("openssl", f"req -new -key {name}.key -subj /CN={name} -out {name}.csr")
        return f"x509 -req -sha256 -days 2 -in {name}.csr -out {name}.crt -extfile"

    (folder / "ca.ext").write_text(
        "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign\nsubjectKeyIdentifier=hash\n"
    )
    (folder / "leaf.ext").write_text("subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=keyid\n")
    for name in ("ca", "stranger"):
        run("openssl", f"{make(name)} ca.ext -signkey {name}.key")
    for name in ("broker", "client"):
        run("openssl", f"{make(name)} leaf.ext -CA ca.crt -CAkey ca.key -CAcreateserial")
    run("openssl", "pkey -in client.key -aes128 -passout pass:phrase -out locked.key")
    run("mosquitto_passwd", "-b -c passwords daemon p@ss/word")
    (folder / "acl").write_text("user daemon\ntopic write watchdog/#\ntopic read watchdog/#\n")
    return folder


@pytest.fixture(scope="module")
def broker(files):
    lines = [
        f"cafile {files}/ca.crt",
        f"certfile {files}/broker.crt",
        f"keyfile {files}/broker.key",
        "require_certificate true",
        f"password_file {files}/passwords",
        f"acl_file {files}/acl",
    ]
    with Broker(files / "broker", *lines).start() as server:
        yield server


def url(broker, files, login=LOGIN, host="127.0.0.1", scheme="mqtts", **changes):
    options = {"cafile": "ca.crt", "certfile": "client.crt", "keyfile": "client.key", **changes}
    query = "&".join(f"{name}={files}/{file}" for name, file in options.items() if file)
    return f"{scheme}://{login and login + '@'}{host}:{broker.port}?{query}"


async def test_alerts_pass_with_tls_a_certificate_and_a_password(log, broker, files):
    secure = url(broker, files)
    assert await check_broker(BrokerAddress.parse(secure), log.namespace) is None
    async with log.subscribe(mqtt=secure, redis=False) as events:
        await log.start_relay(secure)
        log.append(200, summary="x" * 30_000)
        got = await take(events, 200)
    assert [(e.seq, len(e.summary)) for e in got] == [(n, 30_000) for n in range(1, 201)]


NO_CLIENT_FILES = {"certfile": None, "keyfile": None}


@pytest.mark.parametrize(
    ("changes", "mend"),
    [
        ({"cafile": "stranger.crt"}, "Add cafile=PATH"),
        ({"cafile": None}, "Add cafile=PATH"),
        ({"host": "localhost"}, "is not for localhost"),
        (NO_CLIENT_FILES, "certfile=PATH&keyfile=PATH"),
        ({"certfile": "stranger.crt", "keyfile": "stranger.key"}, "that its CA has signed"),
        ({"login": "daemon:hunter2"}, "refused the user name or password"),
        ({"login": ""}, "USER:PASSWORD@"),
        ({"scheme": "mqtt", "cafile": None, **NO_CLIENT_FILES}, "use mqtts://"),
    ],
)
async def test_each_failure_to_connect_names_its_mend(broker, files, changes, mend):
    problem = await check_broker(BrokerAddress.parse(url(broker, files, **changes)), "default")
    assert mend in problem
    assert "hunter2" not in problem and "p%40ss" not in problem


async def test_tls_to_a_plain_port_names_its_mend(shared_broker):
    address = BrokerAddress.parse(f"mqtts://127.0.0.1:{shared_broker.port}")
    assert "use mqtt://" in await check_broker(address, "default")


async def test_a_port_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = BrokerAddress.parse(f"mqtt://127.0.0.1:{mute.getsockname()[1]}")
        assert "did not answer in time" in await check_broker(address, "default")


async def test_a_file_that_goes_missing_later_is_named(files, tmp_path):
    copy = tmp_path / "ca.crt"
    copy.write_bytes((files / "ca.crt").read_bytes())
    address = BrokerAddress.parse(f"mqtts://127.0.0.1:{free_port()}?cafile={copy}")
    copy.unlink()
    assert f"{str(copy)!r} cannot be read" in await check_broker(address, "default")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cafile": "none.crt"}, r"cafile '.*none.crt' cannot be read \(No such file"),
        ({"keyfile": "none.key"}, r"keyfile '.*none.key' cannot be read"),
        ({"cafile": "acl"}, "holds no certificate"),
        ({"keyfile": "broker.key"}, "are not a pair"),
        ({"keyfile": None}, "are not a pair"),
        ({"keyfile": "locked.key"}, "needs a passphrase"),
        ({"certfile": None}, "Add certfile=PATH"),
        ({"scheme": "mqtt"}, "Start it with mqtts://"),
        ({"insecure": "1"}, "Its options are cafile"),
    ],
)
def test_bad_tls_files_are_refused_before_connecting(broker, files, changes, message):
    with pytest.raises(ValueError, match=message):
        BrokerAddress.parse(url(broker, files, **changes))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "localhost:1883",
        "ws://u:hunter2@host",
        "mqtt://",
        "mqtt://u:hunter2@host:0",
        "mqtt://u:hunter2@host:99999",
        "mqtt://u:hunter2/x@host",
        "mqtt://u:12#hunter2@host",
        "mqtt://u:12?hunter2=x@host",
        "mqtt://host/topic",
        "mqtt://a..b",
        "mqtt://[::1",
    ],
)
def test_a_bad_url_is_refused_without_its_password(text):
    with pytest.raises(ValueError, match="MQTT URL") as caught:
        BrokerAddress.parse(text)
    assert "hunter2" not in str(caught.value)


def test_a_url_gives_the_port_and_login_and_hides_the_password():
    address = BrokerAddress.parse("mqtts://a%40b:hunter%32@[::1]/")
    assert (address.host, address.port) == ("::1", 8883)
    assert (address.username, address.password) == ("a@b", "hunter2")
    assert "hunter" not in f"{address} {address!r}"
