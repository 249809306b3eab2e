"""Real agents, a real daemon and the command line, through restarts of each."""

import json
import os
import signal
import time

from session_watchdog.subscriber.event import typed
from support.schemas import strict
from support.waiting import wait_for

AGENT = """
    from agents_sdk.workflow import ask
    with Watchdog(service="billing").session("order-7", idle=5, labels={"team": "a"}) as s:
        details = {"usd": 40, "api_key": "hunter2", "note": "\\x1b[2Jprompt"}
        timeout = float(os.environ.get("TIMEOUT", 600))
        answer = ask(s, "refund", "Refund the customer?", details=details, timeout=timeout)
        say("answer", **vars(answer))
        input()
"""


def test_a_request_outlives_the_agent_the_daemon_and_redis(private_stack):
    stack, alerts = private_stack, private_stack.alerts
    stack.start_daemon()
    agent = stack.agent(AGENT)
    needed = alerts.wait("input_needed", sessionId="order-7", phase="BLOCKED_WAITING")
    id = needed["requestId"]
    assert (typed(needed).request_id, needed["stagnantStep"]) == (id, "refund")
    waiting = {"status": "WAITING", "step": "refund", "phase": "BLOCKED_WAITING"}
    wait_for(lambda: any(each.items() >= waiting.items() for each in stack.records()))

    stack.daemon.kill()
    stack.redis.kill()
    stack.redis.start()
    wait_for(lambda: stack.client.exists(stack.keys("request", id)), lambda: agent.log)
    stack.start_daemon()
    wait_for(lambda: len(alerts.of(type="input_needed")) == 2)
    assert {each["id"] for each in alerts.of(type="input_needed")} == {needed["id"]}

    agent.kill()
    row = stack.cli("requests", "--label", "team=a").stdout.splitlines()[1].split()
    assert (row[0], row[1], row[-3:]) == (id, "pending", ["Refund", "the", "customer?"])
    shown = stack.cli("requests", id).stdout
    assert '"usd": 40' in shown and '"api_key": "[masked]"' in shown and "\x1b" not in shown
    done = stack.cli("approve", id, "--by", "ann", "--reason", "within policy")
    assert done.returncode == 0 and "was approved by ann" in done.stdout, done.stderr
    second = stack.cli("deny", id, "--json")
    assert second.returncode == 1 and json.loads(second.stdout)["state"] == "approved"
    assert "not taken" in second.stderr and "by ann" in second.stderr

    said = stack.agent(AGENT).wait("answer", outcome="approved")
    assert (said["request_id"], said["by"], said["reason"]) == (id, "ann", "within policy")
    alerts.wait("input_answered", requestId=id, approved=True, answeredBy="ann")
    wait_for(lambda: any(each.get("phase") is None for each in stack.records()))
    stack.watched_for(0.1)
    assert len(alerts.of(type="input_needed")) == 2
    for event in alerts.events:
        strict("event").validate(event)
        assert not any(word in json.dumps(event) for word in ("customer", "usd", "hunter2"))


def test_an_approval_that_a_frozen_agent_hears_too_late_does_not_count(idle_stack):
    stack = idle_stack
    agent = stack.agent(AGENT, env={"TIMEOUT": "2"})
    (id,) = wait_for(lambda: stack.client.zrange(stack.keys("requests-pending"), 0, -1))
    os.kill(agent.pid, signal.SIGSTOP)
    frozen_at = time.monotonic()
    assert stack.cli("approve", id.decode(), "--by", "ann").returncode == 0
    time.sleep(max(frozen_at + 2 - time.monotonic(), 0))
    os.kill(agent.pid, signal.SIGCONT)
    agent.wait("answer", outcome="expired", by=None)
    key = stack.keys("request", id.decode())
    wait_for(lambda: stack.client.hget(key, "outcome") == b"expired")
    late = stack.cli("approve", id.decode())
    assert late.returncode == 1 and "the answer of ann did not reach the agent" in late.stderr


def test_a_wait_outlasts_the_idle_limit_and_can_be_aborted_anywhere(stack):
    agent = stack.agent("""
        from agents_sdk.workflow import aask, ask
        wd = Watchdog()

        def blocking(name):
            try:
                with wd.session(name, idle=1, timeout=2.5) as s:
                    ask(s, "refund", "Refund?")  # blocks
            except SessionAborted as e:
                say(name, reason=e.reason, at=e.stuck_at)

        async def awaiting():
            try:
                async with wd.session("task", idle=1, timeout=2.5) as s:
                    await aask(s, "refund", "Refund?")  # awaits
            except SessionAborted as e:
                say("task", reason=e.reason, at=e.stuck_at)

        threading.Thread(target=blocking, args=["worker"]).start()
        threading.Thread(target=asyncio.run, args=[awaiting()]).start()
        blocking("main")
        input()
    """)
    blocks, awaits = agent.place("# blocks", "blocking"), agent.place("# awaits", "awaiting")
    for name, place in ("main", blocks), ("worker", blocks), ("task", awaits):
        assert agent.wait(name) == {"word": name, "reason": "session_timeout", "at": place}
        stack.alerts.wait("session_aborted", sessionId=name, phase="BLOCKED_WAITING")
    assert stack.alerts.of(type="abort_failed") == []
    wait_for(lambda: not stack.live_sessions())
    listed = json.loads(stack.cli("requests", "--json").stdout)
    assert [(each["state"], each["live"]) for each in listed] == [("pending", False)] * 3
    denied = stack.cli("deny", listed[0]["requestId"], env={"LOGNAME": "bob"})
    assert "was denied by bob" in denied.stdout and "kept for its next run" in denied.stderr


def test_the_commands_refuse_what_they_cannot_do(idle_stack, client):
    client.call(client.filing("abc", question="Go?\n\x1b[2JRequest abc was approved"))
    for arguments, status, words in (
        (["approve", "ab"], 1, "There is no request 'ab'"),
        (["deny", "abc", "--by", ""], 2, "who answers"),
    ):
        done = idle_stack.cli(*arguments)
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    shown = idle_stack.cli("requests", "abc").stdout
    assert shown.startswith("Request abc is waiting") and "\n  \\x1b[2JRequest abc" in shown
