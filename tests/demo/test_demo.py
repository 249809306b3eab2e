"""`session-watchdog demo`, as a new user runs it."""

import os
import re
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from support.servers import Process
from support.stack import COMMAND
from support.waiting import PATIENCE, wait_for


class Demo(Process):
    def start(self, **env):
        self.temporary, self.home = self.folder / "tmp", self.folder / "home"
        self.temporary.mkdir()
        self.home.mkdir()
        places = {"TMPDIR": self.temporary, "HOME": self.home, "XDG_STATE_HOME": self.home}
        return self.spawn(
            [*COMMAND, "demo"],
            places | env,
            cwd=self.home,
            start_new_session=True,
        )

    def wait_to_say(self, words):
        wait_for(lambda: words in self.log, lambda: self.log, 3 * PATIENCE)

    def processes(self):
        """Its children and theirs, orphaned or not: all work in its temporary folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(str(self.temporary)):
                    found.append(process)
        return found

    def process(self, word):
        """The one that has this word in its command, leaving out the shells that tether it."""
        for process in self.processes():
            with suppress(psutil.Error):
                command = process.cmdline()
                if command[:1] != ["/bin/sh"] and any(each.endswith(word) for each in command):
                    return process
        return None

    def assert_leaves_nothing(self):
        wait_for(lambda: not self.processes(), self.processes)
        assert [*self.temporary.iterdir(), *self.home.iterdir()] == []

    def table(self):
        rows = self.log.partition("OUTCOME\n")[2].partition("\n\n")[0].splitlines()
        return [re.split(r"  +", re.sub(r":\d+ in ", " in ", row)) for row in rows]


@pytest.fixture
def demo(tmp_path):
    with Demo(tmp_path, "demo") as demo:
        yield demo


def test_it_catches_each_hang_whatever_the_settings_say_and_leaves_nothing(demo, tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text("not even TOML")
    with socket.create_server(("127.0.0.1", 0)) as configured:
        address = f"127.0.0.1:{configured.getsockname()[1]}"
        demo.start(
            SESSION_WATCHDOG_REDIS_URL=f"redis://{address}",
            SESSION_WATCHDOG_MQTT_URL=f"mqtt://{address}",
            SESSION_WATCHDOG_NAMESPACE="production",
            SESSION_WATCHDOG_SNAPSHOT_DIR=tmp_path / "home" / "snapshots",
            SESSION_WATCHDOG_CONFIG=settings,
        )
        assert demo.popen.wait(3 * PATIENCE) == 0, demo.log
        configured.setblocking(False)
        with pytest.raises(BlockingIOError):
            configured.accept()

    assert demo.table() == [
        ["Hung await", "no_progress", "support.py in answer", "freed"],
        ["Blocked thread", "no_progress", "research.py in search", "freed"],
        ["Stalled step", "no_progress", "planner.py in find_hotel", "saved"],
        ["Wait cycle", "wait_cycle", "billing.py in transfer", "freed"],
        ["Tool loop", "repetition", "coder.py in main", "freed"],
        ["Killed process", "process_silent", "step embed_pages", "reported lost"],
        ["Healthy agent", "-", "-", "left alone"],
    ]
    assert len(re.findall(r"alert .* session_aborted ", demo.log)) == 4
    assert "return connection.getresponse().read()" in demo.log
    assert "api_key: [masked]" in demo.log
    assert "the pool's only thread took its next job" in demo.log
    assert "Child processes" not in demo.log
    assert max(map(len, demo.log.splitlines())) < 200
    demo.assert_leaves_nothing()


def test_it_fails_if_the_healthy_agent_comes_to_harm(demo):
    demo.start().wait_to_say("Hung await")
    demo.process("writer.py").kill()
    assert demo.popen.wait(3 * PATIENCE) == 1, demo.log
    assert [row[0] for row in demo.table() if "FAILED" in row[-1]] == ["Healthy agent"]
    demo.assert_leaves_nothing()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_twice_in_mid_scene_it_leaves_nothing(demo, number):
    demo.start().wait_to_say("Hung await")
    os.killpg(demo.pid, number)
    os.killpg(demo.pid, number)
    assert demo.popen.wait(PATIENCE) in (128 + number, -number), demo.log
    assert "Traceback" not in demo.log
    demo.assert_leaves_nothing()


def test_killed_outright_it_leaves_no_process(demo):
    demo.start().wait_to_say("Hung await")
    assert demo.process("writer.py") and demo.process("serve")
    demo.kill()
    wait_for(lambda: not demo.processes(), demo.processes)


def test_it_stops_with_one_message_if_its_daemon_dies(demo):
    demo.start().wait_to_say("Hung await")
    demo.process("serve").kill()
    assert demo.popen.wait(PATIENCE) == 1, demo.log
    assert "daemon was ended by signal 9" in demo.log
    assert "Traceback" not in demo.log
    demo.assert_leaves_nothing()
