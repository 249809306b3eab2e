"""The command, against real servers and local webhooks."""

import json
import os
import re
import shlex
import stat
import subprocess
import sys

import pytest

from support.event_log import append
from support.servers import Process
from support.stack import COMMAND
from support.waiting import wait_for

SECRETS = "hunter2", "s3cret-path"


class Notifier(Process):
    def __init__(self, stack, *arguments, env=None):
        super().__init__(stack.folder, "notify")
        self.command = [*COMMAND, "notify", "--group-wait=0.3", "--group-interval=0.3", *arguments]
        self.env = stack.env | (env or {})
        stack.enter_context(self)

    def start(self, until="following"):
        before = len(self.logged(until)) if self.popen else 0
        self.spawn(self.command, self.env)
        self.wait(until, before + 1)
        return self

    def logged(self, event):
        lines = (line for line in self.log.splitlines(True) if line.endswith("\n"))
        return [each for each in map(json.loads, lines) if each["event"] == event]

    def wait(self, event, count=1):
        return wait_for(lambda: self.logged(event)[count - 1 :], lambda: self.log)[0]

    @property
    def state_path(self):
        (path,) = self.folder.glob("state/session-watchdog/notify/*.json")
        return path


def hang(stack, name, **fields):
    fields = {"incidentId": name, "sessionId": name, "stuckAt": f"{name}.py:1 in f", **fields}
    append(stack.client, stack.namespace, reason="no_progress", **fields)


def test_a_burst_is_one_message_and_its_end_another_and_then_the_watchdog_goes(stack, webhook):
    hook = webhook()
    flags = "--group-wait=1", "--dashboard=https://wd.example/ops", "--service=support"
    notifier = Notifier(stack, *flags, env={"SESSION_WATCHDOG_NOTIFY_URLS": hook.url}).start()
    hang(stack, "other", service="billing")
    append(stack.client, stack.namespace, type="stall_warning")
    stack.watched_for(0)
    agent = stack.agent("""
        wd, go = Watchdog(service="support", observe=True), asyncio.Event()
        async def answer(number):
            async with wd.session(f"ticket-{number}", idle=0.2):
                await go.wait()  # stuck
        async def main():
            tasks = [asyncio.create_task(answer(number)) for number in range(40)]
            await asyncio.to_thread(input)
            go.set()
            await asyncio.gather(*tasks)
        asyncio.run(main())
    """)
    place = agent.place("# stuck", "answer")
    alert = hook.wait("hung")
    headline = f"40 sessions hung (would have been aborted) at {place}"
    assert alert["title"] == f"Watchdog ({stack.namespace}): {headline}"
    assert alert["type"] == "failure" and "40 still open" in alert["message"]
    incident = stack.alerts.wait("deadlock_detected", stuckAt=place)["incidentId"]
    link = f"https://wd.example/ops/#/incidents/{incident}?namespace={stack.namespace}"
    assert link in alert["message"].splitlines()
    command = re.search(r"(?m)^session-watchdog (show .*)$", alert["message"])[1]
    assert place in stack.cli(*shlex.split(command)).stdout

    agent.tell()
    assert hook.wait(f"Resolved: 40 incidents at {place}")["type"] == "success"
    stack.daemon.kill()
    assert hook.wait("the watchdog is offline")["type"] == "failure"
    stack.start_daemon()
    assert hook.wait("online again")["type"] == "success"
    assert notifier.terminate() == 0
    assert len(hook.messages) == 4


def test_each_target_gets_everything_once_through_outages_kills_and_a_new_epoch(
    private_stack, webhook
):
    stack, good, dead = private_stack, webhook(), webhook()
    dead.status = 503
    stack.start_daemon()
    hang(stack, "before")
    stack.watched_for(0)
    urls = stack.folder / "urls"
    urls.write_text(f"# On call\n{dead.url}\n\n{good.url}\n")
    notifier = Notifier(stack, "--urls-file", urls).start()

    hang(stack, "first")
    notifier.wait("notified")
    assert notifier.wait("target_failing")["why"] == "it answered with HTTP status 503"
    notifier.kill()
    hang(stack, "second")
    stack.client.save()
    stack.redis.kill()
    stack.redis.start()
    stack.alerts.wait("history_lost")
    hang(stack, "first")
    hang(stack, "third")
    stack.watched_for(0)

    notifier.start()
    good.wait("third.py")
    dead.status = 200
    dead.wait("third.py")
    assert len(dead.messages) == 1
    for hook in good, dead:
        told = "".join(each["message"] for each in hook.messages)
        assert sorted(re.findall(r"1 session hung at (\w+)", told)) == ["first", "second", "third"]
        assert told.count("Redis restarted") == 1

    stack.redis.kill()
    assert "Redis cannot be used" in good.wait("the watchdog is degraded")["message"]
    stack.broker.kill()
    good.wait("the broker cannot be reached")
    stack.redis.start()
    stack.broker.start()
    good.wait("It is online")
    assert notifier.terminate() == 0
    kept = notifier.log + notifier.state_path.read_text()
    assert not any(secret in kept for secret in (*SECRETS, good.address))
    assert stat.S_IMODE(notifier.state_path.stat().st_mode) == 0o600


def test_it_starts_before_all_else_and_misses_nothing_from_then_on(private_stack, webhook):
    stack, hook = private_stack, webhook()
    stack.broker.kill()
    notifier = Notifier(stack, hook.url).start(until="broker_unavailable")
    hook.wait("the broker cannot be reached")
    notifier.kill()
    stack.broker.start()
    stack.start_daemon()
    hang(stack, "early")
    stack.watched_for(0)

    hook.status = None
    attempts = hook.attempts
    notifier.start()
    wait_for(lambda: hook.attempts > attempts)
    notifier.popen.terminate()
    hook.released.set()
    assert notifier.popen.wait(30) == 0
    assert len(hook.saying("early.py")) == 1
    (outbox,) = json.loads(notifier.state_path.read_text())["targets"].values()
    assert outbox["groups"] == {}


def test_a_test_message_says_how_each_target_did(idle_stack, webhook):
    good, bad = webhook(), webhook()
    bad.status = 404
    result = idle_stack.cli("notify", "--test", good.url, bad.url)
    assert result.returncode == 1 and good.saying("a test")
    assert result.stdout.splitlines() == [
        "Target 1 (JSON): sent.",
        "Target 2 (JSON): not sent: it answered with HTTP status 404.",
    ]
    assert not any(secret in result.stderr for secret in SECRETS)


def test_a_url_that_apprise_refuses_is_not_repeated(idle_stack):
    result = idle_stack.cli("notify", "nonesuch://hunter2/s3cret-path")
    assert result.returncode == 2 and "does not accept URL number 1" in result.stderr
    assert not any(secret in result.stdout + result.stderr for secret in SECRETS)


@pytest.mark.parametrize(("arguments", "status", "words"), [
    ("notify", 2, "pip install '.[notify]'"), ("notify --help", 0, "--urls-file"),
])  # fmt: skip
def test_without_apprise(idle_stack, arguments, status, words):
    source = "import sys; sys.modules['apprise'] = None; import session_watchdog.cli as c; c.main()"
    command = [sys.executable, "-c", source, *arguments.split()]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | idle_stack.env
    )
    assert result.returncode == status and words in result.stdout + result.stderr
