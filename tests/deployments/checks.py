"""What must work on every deployment."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from agents_sdk import Watchdog
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from session_watchdog.store.client import REDIS_ERRORS, close_client, explain, make_client
from support.waiting import wait_for

_AGENT = """
    import redis
    imported = []

    def note_import(event, arguments):
        if event == "import" and threading.current_thread() is not threading.main_thread():
            imported.append(arguments[0])

    sys.addaudithook(note_import)
    wd = Watchdog(lease=3)

    def work():
        pause = threading.Event()
        with wd.session("healthy", idle=2) as s:
            while not pause.wait(0.1):
                s.touch()

    threading.Thread(target=work, daemon=True).start()
    for name in map(str.strip, sys.stdin):
        try:
            with wd.session(name, idle=0.2):
                threading.Event().wait()
        except SessionAborted as e:
            say(name, reason=e.reason, redis=redis.__version__, imported=imported)
"""
_ASKER = """
    from agents_sdk.workflow import ask
    with Watchdog().session("asks") as s:
        say(ask(s, "refund", "Refund?").outcome)
"""


def at(url, server):
    """A deployment that the product reaches by `url`, and the test through `server`."""
    return SimpleNamespace(url=url, client=server.client)


def start_agent(stack, env=None):
    agent = stack.agent(_AGENT, env=env)
    wait_for(lambda: "healthy" in stack.live_sessions(), lambda: agent.log)
    return agent


def free_a_hang(stack, agent, name):
    agent.tell(name)
    said = agent.wait(name)
    assert said["reason"] == "no_progress"
    # An import on one of the keeper's threads could leave a forked child with its lock held.
    assert said["imported"] == []
    stack.alerts.wait("deadlock_detected", sessionId=name)
    stack.alerts.wait("session_aborted", sessionId=name)
    assert stack.snapshot(sessionId=name)["sessionId"] == name
    assert stack.alerts.of(sessionId="healthy") == []
    return said


def start_asker(stack, env=None):
    asker = stack.agent(_ASKER, env=env)
    stack.alerts.wait("input_needed")
    return asker


def approve(stack, asker, env=None):
    id = stack.alerts.wait("input_needed")["requestId"]
    wait_for(lambda: stack.client.exists(stack.keys("request", id)), lambda: asker.log)
    assert stack.cli("approve", id, "--by", "ann", env=env).returncode == 0
    asker.wait("approved")
    asker.finish()


def prove(stack, agent_env=None, daemon_env=None):
    daemon = stack.start_daemon(env=daemon_env)
    agent = start_agent(stack, agent_env)
    said = free_a_hang(stack, agent, "hung")
    assert "s3cr3t" not in daemon.log + agent.log
    return said


def look_through(stack, server):
    """The namespace has moved to `server`."""
    stack.client = stack.enter_context(server.client())


def listed_sessions(stack, env=None):
    listing = stack.cli("ps", "--json", env=env)
    assert listing.returncode == 0, listing.stderr
    return [each["sessionId"] for each in json.loads(listing.stdout)]


def assert_both_sides_say(url, mend):
    async def complaint():
        client = make_client(address)
        with pytest.raises(REDIS_ERRORS) as caught:
            await client.eval("return redis.call('SET', KEYS[1], 1)", 1, Keys("default").meta)
        await close_client(client)
        return explain(address, caught.value)

    address = RedisAddress.parse(url)
    with Watchdog(url, lease=1, interrupt=False) as watchdog:
        wait_for(lambda: mend in watchdog.health().problem, lambda: watchdog.health().problem)
        messages = asyncio.run(complaint()), watchdog.health().problem
    assert mend in messages[0]
    assert not any("s3cr3t" in each for each in messages)
