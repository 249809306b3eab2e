"""An agent enforces its budgets itself, but `serve --observe` holds for them too."""

from support.waiting import wait_for

SPENDS = """
    from agents_sdk import Budget
    wd = Watchdog(lease=1)
    def spend(name):
        try:
            with wd.session(name, budget=Budget(tokens=10)) as s:
                s.spend(tokens=11)
            say(name, result="ran on")
        except SessionAborted as e:
            say(name, result=e.reason)
    spend("at once")
    for name in map(str.strip, sys.stdin):
        spend(name)
"""


def test_a_budget_only_warns_from_the_first_call_and_until_the_policy_changes(idle_stack):
    stack = idle_stack
    daemon = stack.start_daemon("--observe")
    agent = stack.agent(SPENDS)
    assert agent.wait("at once")["result"] == "ran on"
    stack.alerts.wait("stall_warning", sessionId="at once", reason="budget_exhausted")

    daemon.terminate()
    agent.tell("in a restart")
    assert agent.wait("in a restart")["result"] == "ran on"

    stack.start_daemon()
    wait_for(lambda: agent.tell("later") or agent.said("later", result="budget_exhausted"))


def test_an_observing_daemon_that_is_long_gone_turns_no_budget_off(idle_stack):
    stack = idle_stack
    stack.start_daemon("--observe").kill()
    stack.client.hincrby(stack.keys.meta, "observedAt", -60_000)
    assert stack.agent(SPENDS).wait("at once")["result"] == "budget_exhausted"
