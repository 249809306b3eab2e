"""`serve --embedded`, always on free ports."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil
import pytest
import redis

from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.embedded import embedded_login
from session_watchdog.embedded import EmbeddedError, private_servers, servers
from session_watchdog.mqtt.address import BrokerAddress
from support.alerts import Alerts
from support.dashboard import Dashboard
from support.servers import Process, free_port, is_listening, program
from support.stack import COMMAND, Agent
from support.waiting import PATIENCE, wait_for

ROOT = Path(__file__).parents[2]


class Embedded(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.redis_port, self.mqtt_port = free_port(), free_port()
        self.env = {
            "SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{self.redis_port}",
            "SESSION_WATCHDOG_MQTT_URL": f"mqtt://localhost:{self.mqtt_port}",
            "XDG_STATE_HOME": str(folder / "my state"),
        }

        self.data = folder / "my state" / "session-watchdog" / "embedded"

    def password(self, scheme):
        port = self.redis_port if scheme == "redis" else self.mqtt_port
        return (self.data / f"{scheme}-{port}.password").read_text().strip()

    def run(self, *command, **env):
        env = {**os.environ, **self.env, **env}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)

    def background(self, *command, **env):
        process = self.enter_context(Process(Path(tempfile.mkdtemp(dir=self.folder)), "client"))
        return process.spawn(list(command), self.env | env)

    def spawn(self):
        daemon = self.enter_context(Process(Path(tempfile.mkdtemp(dir=self.folder)), "daemon"))
        return daemon.spawn([*COMMAND, "serve", "--embedded"], self.env, start_new_session=True)

    def start(self):
        daemon = self.spawn()
        wait_for(lambda: '"leading"' in daemon.log, lambda: daemon.log)
        groups = {each.pid for each in psutil.Process(daemon.pid).children()}
        return daemon, [each for each in psutil.process_iter() if group_of(each) in groups]


def group_of(process):
    with suppress(OSError):
        return os.getpgid(process.pid)


@pytest.fixture
def embedded(tmp_path):
    with Embedded(tmp_path) as embedded:
        yield embedded


def wait_until_gone(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert processes
    wait_for(lambda: not any(map(is_alive, processes)), lambda: processes)


def test_it_does_the_whole_job_on_loopback_and_keeps_its_data_over_ctrl_c(embedded):
    daemon, children = embedded.start()
    listening = {c.laddr for p in children for c in p.net_connections() if c.status == "LISTEN"}
    ports = embedded.redis_port, embedded.mqtt_port, Dashboard(None, daemon).port
    assert listening == {("127.0.0.1", port) for port in ports}

    login = "watchdog", embedded.password("mqtt")
    with closing(Alerts(embedded.mqtt_port, "default", login)) as alerts:
        agent = Agent(embedded.folder, "with Watchdog().session('job', idle=0.2): time.sleep(600)")
        options = {"stdin": subprocess.PIPE, "start_new_session": True}
        embedded.enter_context(agent.spawn([sys.executable, agent.path], embedded.env, **options))
        incident = alerts.wait("session_aborted")["incidentId"]
        snapshot = Path(alerts.wait("snapshot_exported")["snapshotPath"])
    state = embedded.folder / "my state" / "session-watchdog"
    assert snapshot.parent == state / "snapshots"
    assert stat.S_IMODE((state / "embedded").stat().st_mode) == 0o700

    os.killpg(daemon.pid, signal.SIGINT)
    assert daemon.popen.wait(PATIENCE) == 0
    assert '"error"' not in daemon.log
    wait_until_gone(children)

    embedded.start()
    password = embedded.password("redis")
    with redis.Redis(port=embedded.redis_port, password=password, protocol=2) as client:
        assert client.exists(f"watchdog:{{default}}:incident:{incident}")


def test_the_first_example_of_the_readme_works_for_its_user_and_for_no_other(embedded):
    example = embedded.folder / "agent.py"
    example.write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    # It must find a password that does not exist yet.
    agent = embedded.background(sys.executable, example)
    daemon, children = embedded.start()
    watch = embedded.background(*COMMAND, "watch", "--since", "0")
    plain = embedded.background(
        program("mosquitto_sub"), "-C", "1", "-t", "watchdog/#", XDG_CONFIG_HOME=str(embedded.data)
    )
    node = embedded.background(program("node"), ROOT / "examples/node/agent.mjs")
    for each in (agent, plain, node):
        assert each.popen.wait(PATIENCE) == 0, each.log
    assert "no_progress agent.py:" in agent.log and "hung: aborted" in node.log
    wait_for(lambda: "ticket-42" in watch.log, lambda: watch.log)
    assert "ticket-42" in embedded.run(*COMMAND, "incidents").stdout

    stranger = embedded.run(*COMMAND, "doctor", "--json", XDG_STATE_HOME=str(embedded.folder))
    assert stranger.returncode == 1
    assert stranger.stdout.count("run as the user who started it") == 2, stranger.stdout
    refusal = pytest.raises(redis.AuthenticationError)
    with refusal, redis.Redis(port=embedded.redis_port, protocol=2, retry=None) as client:
        client.ping()

    public = daemon.log + str([each.cmdline() for each in children])
    for password in map(embedded.password, ("redis", "mqtt")):
        assert len(password) >= 32 and password not in public
        for file in embedded.data.iterdir():
            assert password.encode() not in file.read_bytes() or file.stat().st_mode & 0o77 == 0


def test_a_password_is_new_at_each_start_and_goes_to_no_other_server(embedded, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", embedded.env["XDG_STATE_HOME"])
    port, (daemon, _) = embedded.redis_port, embedded.start()
    first = embedded.password("redis")
    assert embedded_login("redis", "localhost", port) == ("default", first)
    assert embedded_login("redis", "db.invalid", port) is None
    assert embedded_login("redis", "127.0.0.1", embedded.mqtt_port) is None
    with pytest.raises(OSError):
        socket.create_server(("::1", port), family=socket.AF_INET6)
    daemon.kill()
    assert embedded.password("redis") == first
    assert embedded_login("redis", "localhost", port) is None
    embedded.start()
    assert embedded.password("redis") != first


def test_a_password_in_the_url_lets_in_whoever_is_given_it(embedded):
    password = quote('two "words" é\\#', safe="")
    for name, user in (("REDIS", ""), ("MQTT", "watchdog")):
        name = f"SESSION_WATCHDOG_{name}_URL"
        embedded.env[name] = embedded.env[name].replace("//", f"//{user}:{password}@")
    daemon, _ = embedded.start()
    other = embedded.run(*COMMAND, "doctor", XDG_STATE_HOME=str(embedded.folder))
    assert other.returncode == 0, other.stdout
    assert "words" not in daemon.log and not list(embedded.data.glob("*.password"))


def test_the_servers_end_after_kill_9_even_if_paused_and_a_new_start_works_at_once(embedded):
    daemon, children = embedded.start()
    assert len(children) == 5, "two servers, each with its watcher, and the dashboard"
    next(each for each in children if each.name().endswith("-server")).suspend()
    daemon.kill()
    embedded.start()
    wait_until_gone(children)


def test_a_server_that_dies_stops_the_daemon_with_a_message(embedded):
    daemon, children = embedded.start()
    (broker,) = [each for each in children if each.name() == "mosquitto"]
    broker.kill()
    assert daemon.popen.wait(PATIENCE) == 1
    assert "The private broker was ended by signal 9" in daemon.log
    assert "mosquitto.log" in daemon.log
    wait_until_gone(children)


def test_a_taken_port_is_named_and_nothing_is_left_running(embedded):
    with socket.create_server(("127.0.0.1", embedded.mqtt_port)):
        daemon = embedded.spawn()
        assert daemon.popen.wait(PATIENCE) == 1
    assert daemon.log.startswith(f"Error: Port {embedded.mqtt_port} is taken")
    assert "--mqtt" in daemon.log and not is_listening(embedded.redis_port)


def test_a_second_instance_on_a_folder_is_refused_and_harms_nothing(tmp_path):
    with private_servers(tmp_path) as first:
        refusal = pytest.raises(EmbeddedError, match=f"Process {os.getpid()} already runs")
        with refusal, private_servers(tmp_path):
            pass
        assert first.problem() is None


def test_the_servers_do_not_speak_to_systemd_for_the_daemon(tmp_path, monkeypatch, listener):
    monkeypatch.setenv("NOTIFY_SOCKET", listener.getsockname())
    with private_servers(tmp_path):
        pass
    with pytest.raises(BlockingIOError):
        listener.recv(100)


def test_a_missing_program_gets_its_package_and_valkey_will_do(tmp_path, monkeypatch):
    real = {name: program(name, "valkey-server") for name in ("redis-server", "mosquitto")}
    for name in ("bin", "sbin"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(servers, "SBIN_FOLDERS", ())
    for name, link in (("redis-server", "bin/valkey-server"), ("mosquitto", "sbin/mosquitto")):
        with pytest.raises(EmbeddedError, match=f"apt-get install {name}"):
            private_servers(tmp_path / "data").__enter__()
        (tmp_path / link).symlink_to(real[name])
    with private_servers(tmp_path / "data") as found:
        assert is_listening(urlsplit(found.redis_url).port)


def test_a_server_that_cannot_start_is_quoted(tmp_path):
    (tmp_path / "dump.rdb").write_text("not a dump at all")
    with pytest.raises(EmbeddedError, match=r"(?s)Redis exited with status 1.*redis.log.*DB"):
        private_servers(tmp_path).__enter__()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(EmbeddedError, match=r"cannot keep their data in .*file/data"):
        private_servers(tmp_path / "file" / "data").__enter__()


def test_it_works_for_a_user_who_is_not_root():
    script = """if True:
        import encodings.idna, os, pathlib, sys
        from session_watchdog.embedded import private_servers

        if os.geteuid() == 0:
            os.chown(sys.argv[1], 65534, 65534)
            os.environ["PATH"] = os.defpath + ":" + os.environ["PATH"]
            os.setgid(65534)
            os.setuid(65534)
        with private_servers(pathlib.Path(sys.argv[1])) as servers:
            assert servers.problem() is None
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        subprocess.run([sys.executable, "-c", script, folder], check=True, timeout=PATIENCE)
        for name in ("dump.rdb", "mosquitto.db"):
            assert Path(folder, name).stat().st_uid != 0


def wanted(url):
    if url.startswith("mqtt"):
        return servers.wanted_broker(BrokerAddress.parse(url))
    return servers.wanted_redis(RedisAddress.parse(url))


@pytest.mark.parametrize(
    "url",
    ["redis://db.invalid:1", "rediss://127.0.0.1:1", "unix:///r", "redis://ann:hunter2@127.0.0.1:1",
     "mqtt://db.invalid:1", "mqtts://127.0.0.1:1", "mqtt://ann:hunter2@127.0.0.1:1"],
)  # fmt: skip
def test_a_url_that_a_private_server_cannot_answer_is_refused(url):
    with pytest.raises(EmbeddedError, match="leave out --embedded") as refusal:
        wanted(url)
    assert "hunter2" not in str(refusal.value)


def test_a_url_without_a_port_means_the_usual_one():
    assert (wanted("redis://localhost").port, wanted("mqtt://127.0.0.1").port) == (6379, 1883)
