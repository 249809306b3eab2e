import pytest

from integrations.staging import ASYNC_TOOL_LINE


def span(staged, **fields):
    (found,) = [each for each in staged("tracing")["spans"] if each.items() >= fields.items()]
    return found


@pytest.mark.parametrize("case", ["own_span", "own_sync_span"])
def test_events_carry_the_trace_id_and_the_span_carries_the_abort(outcome, staged, case):
    found = outcome("tracing", case)
    own = span(staged, session=found.id)
    assert {each["traceId"] for each in [*found.events, found.snapshot]} == {own["trace"]}
    assert own["status"] == "ERROR"
    assert own["events"]["session_aborted"] == {
        "session.id": found.id,
        "session_watchdog.run_id": found.events[0]["runId"],
        "session_watchdog.reason": "no_progress",
        "session_watchdog.step": "fetch",
        "session_watchdog.stuck_at": found.stuck_at,
        "session_watchdog.incident_id": found.events[0]["incidentId"],
    }


def test_spans_inside_a_session_are_in_its_trace(staged):
    assert span(staged, name="inside")["trace"] == span(staged, session="tracing.own_span")["trace"]


def test_a_session_joins_the_span_around_it(staged):
    request = span(staged, name="request")
    abort = request["events"]["session_aborted"]
    assert (request["status"], abort["session.id"]) == ("ERROR", "in-a-request")
    assert abort["session_watchdog.stuck_at"] == ASYNC_TOOL_LINE
    assert [abort["session_watchdog.incident_id"]] == staged("tracing")["caught"]
    assert "in-a-request" not in [each["session"] for each in staged("tracing")["spans"]]


def test_a_healthy_session_leaves_its_span_clean(staged):
    own = span(staged, session="tracing.healthy")
    assert (own["status"], own["events"]) == ("UNSET", {})


def test_no_tracing_is_turned_on(outcome, staged):
    assert staged("tracing")["was_traced"] is False
    # Pydantic AI imports OpenTelemetry, and sets no provider.
    assert {each["traceId"] for each in outcome("pydantic_ai", "async.silent").events} == {None}
