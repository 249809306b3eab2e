"""The demo passes a scene only on the evidence."""

import pytest

from session_watchdog.demo.scenarios import HEALTHY, HUNG_AWAIT, KILLED, Result


def event(type, incident="a", reason="no_progress", at="support.py:14 in answer"):
    return {"type": type, "incidentId": incident, "reason": reason, "stuckAt": at}


CAUGHT, SNAPSHOT = event("deadlock_detected"), event("snapshot_exported")
ABORTED = event("session_aborted")
SILENT = event("deadlock_detected", reason="process_silent", at=None)
LAPSE = [event("deadlock_detected", "z", "process_silent"), event("session_recovered", "z")]


@pytest.mark.parametrize(
    ("scene", "events", "status", "problem"),
    [
        (HUNG_AWAIT, [CAUGHT, ABORTED, SNAPSHOT], 0, None),
        (HUNG_AWAIT, [], 0, "not caught"),
        (HUNG_AWAIT, [SILENT, ABORTED, SNAPSHOT], 0, "should be no_progress"),
        (HUNG_AWAIT, [CAUGHT, SNAPSHOT, event("abort_failed")], None, "session_aborted should"),
        (HUNG_AWAIT, [CAUGHT, ABORTED, ABORTED, SNAPSHOT], 0, "once"),
        (HUNG_AWAIT, [CAUGHT | {"stuckAt": None}, ABORTED, SNAPSHOT], 0, "own line"),
        (HUNG_AWAIT, [CAUGHT, ABORTED, event("snapshot_failed")], 0, "no snapshot"),
        (HUNG_AWAIT, [CAUGHT, ABORTED, SNAPSHOT], None, "did not finish"),
        (HUNG_AWAIT, [CAUGHT, ABORTED, SNAPSHOT], 1, "status 1"),
        (KILLED, [SILENT, event("session_lost")], -9, None),
        (KILLED, [*LAPSE, SILENT, event("session_lost")], -9, None),
        (KILLED, [SILENT], -9, "session_lost should"),
        (HEALTHY, [], 0, None),
        (HEALTHY, [event("stall_warning")], 0, "got stall_warning"),
        (HEALTHY, [], -9, "status -9"),
    ],
)
def test_a_scene_passes_only_if_caught_for_its_reason_and_freed(scene, events, status, problem):
    found = Result(scene, events, status).problem
    assert found is None if problem is None else problem in found


def test_a_scene_is_not_over_until_its_agent_and_both_of_its_last_events_are():
    assert Result(HUNG_AWAIT, [CAUGHT, ABORTED, SNAPSHOT], 0).is_over
    assert not Result(HUNG_AWAIT, [CAUGHT, ABORTED, SNAPSHOT], None).is_over
    assert not Result(HUNG_AWAIT, [CAUGHT, ABORTED], 0).is_over
    assert not Result(HUNG_AWAIT, [CAUGHT, SNAPSHOT], 0).is_over
    assert not Result(KILLED, [*LAPSE, SILENT], -9).is_over
