"""Finding incidents and sessions: by time, by provider and by id, in the API and the commands."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from agents_sdk import Budget
from session_watchdog.cli.views.event_line import event_line
from session_watchdog.notify.text import inert
from support.dashboard import Dashboard, Foreign, backdate, hold, stall

HOURS_AGO = {"new": 0.5, "old": 30, "older": 100, "stuck": 200}


def names(items):
    return [each["sessionId"] for each in items]


@pytest.fixture(scope="module")
def history(site):
    fleet, ids = stall(site, "history", [{"id": name} for name in HOURS_AGO])
    for name, id in ids.items():
        backdate(site, fleet, id, HOURS_AGO[name], close=name != "stuck")


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ({"since": "24h"}, {"new", "stuck"}),
        ({"since": "2d", "until": "3600"}, {"old", "stuck"}),
        ({"until": (datetime.now(UTC) - timedelta(hours=150)).isoformat()}, {"stuck"}),
    ],
)
def test_the_api_and_the_command_agree_on_a_period(site, history, period, expected):
    assert (
        set(names(site.get("/api/incidents", service="history", **period)["incidents"])) == expected
    )
    flags = [f"--{name}={value}" for name, value in period.items()]
    done = site.stack.cli("incidents", "--json", "--service", "history", *flags)
    assert set(names(json.loads(done.stdout))) == expected


def test_a_period_is_charted_and_a_wrong_one_is_refused(site, history):
    listed = site.stack.cli("incidents", "--service", "history", "--since", "2d").stdout
    assert listed.partition("\n")[0].count("█") == 2 and "peak: 1 in 1h" in listed
    refused = site.stack.cli("incidents", "--since", "yesterday")
    assert refused.returncode == 2 and "as in 90m" in refused.stderr
    assert site.send("GET", "/api/incidents", since="1h", until="2h").status == 400


def test_400_sessions_that_wait_for_one_provider_are_one_problem(site):
    remote = {"peer": "llm.example", "model": "big"}
    records = [{"id": f"p-{n}", "stuckAt": f"a.py:{n % 5} in ask", **remote} for n in range(400)]
    stall(site, "provider", [*records, {"id": "apart", "stuckAt": "a.py:0 in ask"}])
    groups = site.get("/api/page/groups", service="provider")["groups"]
    assert {each["name"]: each["count"] for each in groups} == {
        "llm.example": 400,
        "a.py:0 in ask": 1,
    }
    for name, value in remote.items():
        assert site.get("/api/incidents", limit=0, **{name: value})["total"] == 400
    listed = site.stack.cli("incidents", "--peer", "llm.example").stdout
    assert "Waiting for llm.example  400 incidents" in listed and "model big; at a.py" in listed


def test_any_id_that_an_alert_shows_finds_its_incident_and_its_session_first(site):
    id = "Ann@example|7_"
    _, ids = stall(site, "ids", [{"id": id, "traceId": "ab" * 16, "openedAt": 4_000}])
    alert = site.stack.alerts.wait("deadlock_detected", sessionId=id)
    # Each of these is newer as an incident and older as a session, so it would come first.
    lookalike = {"id": f"{id}7", "labels": {"about": f"{ids[id]} ids-1 ids/{id} {'ab' * 16}"}}
    stall(site, "others", [lookalike | {"openedAt": 1}])
    shown = [alert[name] for name in ("id", "incidentId", "sessionId", "runId", "traceId")]
    shown += inert(id, 60), f"'{id}'", f"/var/lib/snapshot-{ids[id]}.json", f"{ids[id].upper()})"
    shown.append(f"{ids[id]}.2b4a9643ac16.silence_ended")
    (qualified,) = (each for each in event_line(alert).plain.split() if each.startswith("ids/"))
    for typed in [*shown, qualified]:
        for kind in ("incidents", "sessions"):
            assert names(site.get(f"/api/{kind}", q=typed)[kind]) == [id, f"{id}7"], typed
            assert names(site.get("/api/page/exact", q=typed)[kind]) == [id]
    for kind in ("incidents", "sessions"):
        assert names(site.get(f"/api/{kind}", session=id)[kind]) == [id]


def test_a_request_and_a_lone_snapshot_are_found_by_id(site, watchdog):
    Foreign(site.stack, "asker").ask("asked")
    assert site.get("/api/page/exact", q="asked")["request"]["question"] == "Go on?"
    hold(site.stack, watchdog, "seen")
    (taken,) = site.send("POST", "/api/sessions/seen/snapshot").json["results"]
    assert site.get("/api/page/exact", q=taken["snapshotId"])["snapshot"]["sessionId"] == "seen"
    assert site.get("/api/page/exact", q=" ") == {"incidents": [], "sessions": []}


def test_observe_mode_is_said_in_each_alert_and_list(site, idle_stack):
    assert site.get("/api/page/overview")["observes"] is False
    stack, observing = idle_stack, Dashboard.start(idle_stack, "--observe")
    reasons = hold(stack, stack.watchdog(), "spared", idle=0.2)
    alert = stack.alerts.wait("deadlock_detected")
    assert alert["wouldAbort"] and "would have been aborted" in event_line(alert).plain
    assert stack.alerts.wait("snapshot_exported")["wouldAbort"]
    listed = stack.cli("ps")
    assert listed.stdout.endswith("  would have been aborted\n") and "observe mode" in listed.stderr
    assert "1 would have been aborted" in stack.cli("incidents").stdout
    assert "would have been aborted" in stack.cli("show", alert["incidentId"]).stdout
    assert observing.get("/api/page/overview")["observes"] is True
    observing.wait("/api/sessions", lambda got: got["sessions"][0]["wouldAbort"])
    assert reasons.empty()

    with stack.watchdog().session("spender", budget=Budget(tokens=10), observe=True) as session:
        session.spend(tokens=11)
        warning = stack.alerts.wait("stall_warning", reason="budget_exhausted")
    assert warning["wouldAbort"] and warning["summary"].endswith("would have been aborted.")
