"""A run's phase, unmet checks and trace, from the agent to everything that shows them."""

from agents_sdk.wire.judging.records import NAME_MAX, UNMET_MAX
from session_watchdog.subscriber.event import typed
from support.schemas import strict

FACTS = {"phase": "BLOCKED_WAITING", "unmet": ["disk", "login"], "traceId": "4bf92f35"}


def test_they_reach_events_snapshots_ps_and_show(stack, read_json):
    agent = stack.agent("""
        with Watchdog().session("job", observe=True) as s:
            shown = s._run.diagnostics
            shown.show_phase("BLOCKED_WAITING", ("disk", "login")), shown.join_trace("4bf92f35")
            with s.step("check", timeout=0.1):
                input()
                shown.show_phase("COMPLETED", ())
            input()
    """)
    verdict, snapshot = stack.alerts.wait("deadlock_detected"), stack.snapshot()
    strict("event").validate(verdict)
    strict("snapshot").validate(snapshot)
    for each in verdict, snapshot, *read_json(stack, "ps"), *read_json(stack, "incidents"):
        assert each.items() >= FACTS.items()
    event = typed(verdict)
    assert (event.phase, list(event.unmet), event.trace_id) == tuple(FACTS.values())

    heading, row = (line.split() for line in stack.cli("ps").stdout.splitlines())
    assert (heading[3:5], row[3:5]) == (["PHASE", "UNMET"], ["BLOCKED_WAITING", "disk,login"])
    shown = stack.cli("show", verdict["incidentId"]).stdout
    assert "Phase    BLOCKED_WAITING\nUnmet    disk, login\nTrace    4bf92f35\n" in shown

    agent.tell()
    assert stack.alerts.wait("session_recovered").items() >= FACTS.items()


def test_they_are_empty_when_unknown_and_bounded_when_huge(idle_stack, read_json, file_runs):
    huge = {"id": "huge", "phase": "p" * 999, "unmet": ["u" * 999] * 999}
    file_runs(idle_stack, [huge, {"id": "plain"}])
    huge, plain = read_json(idle_stack, "ps")
    assert [plain[name] for name in FACTS] == [None, [], None]
    assert len(huge["unmet"]) == UNMET_MAX
    assert len(huge["phase"]) == len(huge["unmet"][0]) == NAME_MAX
