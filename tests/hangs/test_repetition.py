"""A model that goes round in circles, making progress all the while."""

import pytest

from support.outcomes import assert_freed


@pytest.mark.parametrize("length", [1, 2, 5], ids=["same-call", "ping-pong", "five-calls"])
def test_a_cycle_warns_at_its_fourth_turn_and_aborts_at_max_repeats(stack, stage, length):
    agent = stage(f"""
        def loop(s):
            s.on_warning(lambda warning: say("warned", reason=warning.reason))
            for turn in range(1, 1000):
                for speaker in range({length}):
                    s.touch()
                    s.record(f"speak-{{speaker}}", {{"text": ""}}, "private")  # repeats
                say("turn", number=turn)
                input()

        watched("s", loop, idle=600, max_repeats=6)
    """)

    def take_turns(*numbers):
        for number in numbers:
            agent.tell()
            agent.wait("turn", number=number)
        stack.watched_for(0.2)

    take_turns(2, 3)
    assert stack.alerts.events == []
    take_turns(4)
    assert stack.alerts.wait("stall_warning")["reason"] == "repetition"
    agent.wait("warned", reason="repetition")
    take_turns(5)
    assert stack.alerts.types() == ["stall_warning"]
    agent.tell()
    verdict = assert_freed(stack, agent, "repetition", "# repeats", "loop")
    assert "speak-0" in verdict["summary"] and "6 times" in verdict["summary"]
    assert "private" not in str(stack.alerts.events)


def test_without_max_repeats_a_cycle_only_warns(stack, stage):
    agent = stage("""
        def loop(s):
            for _ in range(500):
                s.record("search", "q", "nothing")
            input()

        watched("s", loop, idle=600)
    """)
    stack.alerts.wait("stall_warning", reason="repetition")
    stack.watched_for(0.3)
    agent.tell()
    agent.wait("finished")
    assert stack.alerts.types() == ["stall_warning"]


def test_an_observed_cycle_recovers_when_it_breaks(stack, stage):
    agent = stage("""
        def loop(s):
            for result in "aaab":
                if result == "b":
                    input()
                s.record("search", "q", result)
            input()

        watched("s", loop, idle=600, max_repeats=3, observe=True)
    """)
    stack.alerts.wait("snapshot_exported", reason="repetition")
    agent.tell()
    stack.alerts.wait("session_recovered")
    assert stack.alerts.types() == ["deadlock_detected", "session_recovered"]
