"""The protocol page is enough for a client in another language."""

from pathlib import Path

from support.servers import Process, program
from support.stack import Stack
from support.waiting import PATIENCE, wait_for

AGENT = Path(__file__).parents[2] / "examples/node/agent.mjs"


def start_agent(stack):
    agent = stack.enter_context(Process(stack.folder / "node", "node"))
    return agent.spawn([program("node"), AGENT], stack.env)


def assert_freed(stack, agent):
    assert agent.popen.wait(PATIENCE) == 0, agent.log
    assert "hung: aborted. No progress for" in agent.log
    assert "healthy: finished" in agent.log
    event = stack.alerts.wait("session_aborted")
    assert (event["service"], event["pid"]) == ("node-example", agent.pid)
    assert (event["reason"], event["stagnantStep"]) == ("no_progress", "call_model")
    assert stack.alerts.types(sessionId="hung") == ["deadlock_detected", "session_aborted"]
    assert stack.alerts.types(sessionId="healthy") == []
    assert stack.live_sessions() == []


def test_the_node_example_is_judged_hears_its_abort_and_reports_it(
    tmp_path, shared_redis, shared_broker, namespace
):
    with Stack(tmp_path, shared_redis, shared_broker, f"{namespace} (é*)") as stack:
        stack.start_daemon()
        assert_freed(stack, start_agent(stack))


def test_the_node_example_sends_everything_again_after_a_restart_of_redis(private_stack):
    stack = private_stack
    agent = start_agent(stack)
    wait_for(lambda: stack.live_sessions() == ["healthy", "hung"], lambda: agent.log)
    stack.redis.kill()
    stack.redis.start()
    stack.start_daemon()
    assert_freed(stack, agent)
