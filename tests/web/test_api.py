"""The API, and the gate in front of it."""

import json
import re
import socket
from contextlib import ExitStack
from urllib.parse import quote

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.dashboard import TOKEN, Foreign, hold
from support.waiting import PATIENCE, wait_for

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def ids(answer):
    return [each["sessionId"] for each in answer["sessions"]]


def test_everything_but_health_metrics_and_the_sign_in_needs_the_token(site):
    reads = (
        "sessions incidents incidents/a snapshots/a requests requests/a page/overview page/groups x"
    )
    writes = (
        "sessions/a/abort sessions/a/snapshot abort snapshot requests/a/approve requests/a/deny"
    )
    wrong = "", "Bearer", "Bearer x", "Bearer \xfc", f"Basic {TOKEN}", f"Bearer {TOKEN}x"
    for method, paths in (("GET", reads), ("POST", writes)):
        for path in paths.split():
            for given in wrong:
                answer = site.send(method, f"/api/{path}", headers={"Authorization": given})
                assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert site.send("GET", "/api/sessions", headers={}, token=TOKEN).status == 401
    for path in (
        "/%61pi/sessions",
        "/static/../api/sessions",
        "//api/sessions",
        "/static/../app.py",
    ):
        assert site.send("GET", path, headers={}).status in (401, 403, 404)
    assert len(site.logged("http_refused")) <= 20, "a flood of refusals must not flood the log"

    wait_for(lambda: site.send("GET", "/healthz", headers={}).status == 200)
    assert "session_watchdog_sessions" in site.send("GET", "/metrics", headers={}).text
    page = site.send("GET", "/", headers={})
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert page.headers["Referrer-Policy"] == "no-referrer"
    assert "unsafe" not in page.headers["Content-Security-Policy"]


def test_signing_in_gives_a_key_and_no_cookie_and_the_log_holds_neither_secret(site):
    assert site.send("POST", "/sign-in", {"token": "guess"}, headers={}).status == 401
    answer = site.send("POST", "/sign-in", {"token": TOKEN}, headers={})
    key = answer.json["key"]
    assert TOKEN not in key and "Set-Cookie" not in answer.headers
    assert (
        site.send("GET", "/api/sessions", headers={"Authorization": f"Bearer {key}"}).status == 200
    )
    with socket.create_connection(("127.0.0.1", site.port)) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    site.send("POST", "/api/sessions/last-in-the-log/abort")
    site.logged("abort_requested", session="last-in-the-log")
    assert site.logged("signed_in", client="127.0.0.1")
    assert TOKEN not in site.daemon.log and key not in site.daemon.log


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://ops.invalid", "Host": "ops.invalid"}, 404),
        ({"Origin": "https://ops.invalid", "Sec-Fetch-Site": "same-origin"}, 404),
    ],
)
def test_another_site_is_refused_even_with_the_token_but_a_proxy_is_not(site, headers, status):
    answer = site.send("POST", "/api/sessions/nobody/abort", headers=BEARER | headers)
    assert answer.status == status
    assert "Access-Control-Allow-Origin" not in answer.headers


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/api/sessions?limit=1001", None, 400, "0 to 1000"),
        ("GET", "/api/sessions?offset=-1", None, 400, "whole number"),
        ("GET", "/api/sessions?status=hung", None, 400, "BLOCKED"),
        ("GET", "/api/sessions?q=" + "a+" * 17, None, 400, "16 at most"),
        ("GET", "/api/sessions?namespace=nowhere", None, 404, "only 'web-"),
        ("GET", "/api/incidents/unknown", None, 404, "no incident unknown"),
        ("GET", "/api/snapshots/unknown", None, 404, "No snapshot"),
        ("GET", "/api/abort?session=a", None, 405, "GET"),
        ("POST", "/api/sessions/a/abort?runId=1", None, 400, "not a parameter"),
        ("POST", f"/api/sessions/{'a' * 257}/abort", None, 400, "256"),
        ("POST", "/api/abort", None, 400, "session id"),
        ("POST", "/api/abort?session=a&session=b", None, 400, "Give it once"),
        ("POST", "/api/requests/unknown/deny", None, 404, "no request unknown"),
        ("POST", "/api/requests/a/deny", b"[" * 9000, 400, "JSON object"),
        ("POST", "/api/requests/a/deny", {"by": 7}, 400, "not text"),
        ("POST", "/api/requests/a/deny", {"reason": 0}, 400, "not text"),
        ("POST", "/api/requests/a/deny", {"why": "No."}, 400, "Use: by, reason"),
        ("POST", "/api/sessions/a/abort", {"run": "1"}, 400, "in the address"),
        ("POST", "/api/requests/a/deny", {"reason": "x" * 5000}, 400, "4096"),
        ("POST", "/api/sessions/a/abort", b" " * 33_000, 413, "32 KiB"),
        ("POST", "/sign-in", [b" " * 11_000] * 3, 413, "32 KiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_told_the_cause(site, method, path, body, status, words):
    answer = site.send(method, path, body)
    assert answer.status == status and words in answer.json["error"]


def test_sessions_are_sorted_filtered_searched_and_paged(site):
    fleet = Foreign(site.stack, "fleet")
    busy = [{"id": f"job-{n:03}", "status": "BUSY", "openedAt": n * 10} for n in range(230)]
    busy[7] |= {"step": "Größe", "phase": "VERIFYING", "labels": {"team": "billing"}}
    fleet.file([*busy, {"id": "zz", "status": "WAITING", "openedAt": 4_999}], deadline=3_605_000)
    fleet.file([{"id": "corrupt", "status": 5}], first=900)

    first = site.wait("/api/sessions", lambda got: got["total"] == 231, service="fleet")
    assert ids(first)[0] == "zz" and len(ids(first)) == 100
    assert (first["statuses"]["BUSY"], first["services"]["fleet"]) == (230, 231)
    assert first["index"]["unreadable"] == 1
    rest = site.get("/api/sessions", service="fleet", offset=100, limit=1000)
    assert sorted(ids(first) + ids(rest)) == [*(each["id"] for each in busy), "zz"]
    assert ids(site.get("/api/sessions", service="fleet", status="waiting")) == ["zz"]
    several = "/api/sessions?service=fleet&service=none&status=waiting&status=busy"
    assert site.get(several)["total"] == 231
    assert ids(site.get(f"{several}&q=007&q=job")) == ["job-007"]
    for words in ("GRÖSSE", "b-007 verif", "team=billing far"):
        (found,) = site.get("/api/sessions", q=words)["sessions"]
        assert (found["sessionId"], found["phase"], found["step"]) == (
            "job-007",
            "VERIFYING",
            "Größe",
        )
    assert 3_500_000 < found["timeLeftMs"] <= 3_600_000

    fleet.send(["close", "8"])
    assert site.get("/api/sessions", q="job-007")["total"] == 0


def test_namespaces_are_kept_apart(site, other):
    Foreign(other, "elsewhere").file([{"id": "abroad"}])
    assert ids(site.get("/api/sessions", q="abroad")) == []
    assert ids(site.get("/api/sessions", namespace=other.namespace)) == ["abroad"]
    assert site.send("POST", "/api/sessions/abroad/abort").status == 404


@pytest.mark.parametrize("id", ["a/b/abort", "100%2F ü?#&+\n{x}", "../..", "/"])
def test_a_session_with_any_id_is_aborted_and_the_action_is_logged(site, watchdog, id):
    reasons = hold(site.stack, watchdog, id)
    headers = BEARER | {"X-Forwarded-For": "192.0.2.7"}
    answer = site.send("POST", f"/api/sessions/{quote(id, safe='')}/abort", headers=headers)
    (result,) = answer.json["results"]
    assert (answer.status, result["sessionId"], result["result"]) == (200, id, "aborted")
    assert reasons.get(timeout=PATIENCE) == "operator"
    assert site.logged("abort_finished", session=id, result="aborted", forwarded_for="192.0.2.7")


def test_one_run_of_several_is_aborted_and_an_observed_one_is_not(site, watchdog):
    hold(site.stack, watchdog, "twins/1")
    hold(site.stack, watchdog, "twins/1", observe=True)
    runs = {
        each["observe"]: each["runId"] for each in site.get("/api/sessions", q="twins")["sessions"]
    }
    answer = site.send("POST", "/api/abort", session="twins/1", run=runs[False])
    assert [each["runId"] for each in answer.json["results"]] == [runs[False]]
    site.wait("/api/sessions", lambda got: got["total"] == 1, q="twins")
    answer = site.send("POST", "/api/sessions/twins/1/abort")
    assert (answer.status, answer.json["results"][0]["result"]) == (409, "observe_only")


def test_an_action_that_is_sent_again_has_one_effect_and_the_same_answer(site, watchdog):
    hold(site.stack, watchdog, "again")
    (run,) = site.get("/api/sessions", q="again")["sessions"]

    def send(action, key):
        headers = BEARER | {"Idempotency-Key": key}
        target = {"session": "again", "run": run["runId"]}
        answer = site.send("POST", f"/api/{action}", headers=headers, **target)
        assert answer.status == 200, answer.text
        return answer.json["results"][0]

    first, same, other = (send("snapshot", key)["snapshot"] for key in "aab")
    assert first == same and first["id"] != other["id"]
    assert send("abort", "a") == send("abort", "b")
    assert site.get("/api/incidents", q=run["runId"])["total"] == 1


def test_a_snapshot_is_taken_and_outlives_redis_in_its_file(site, watchdog):
    reasons = hold(site.stack, watchdog, "looked-at")
    (result,) = site.send("POST", "/api/sessions/looked-at/snapshot").json["results"]
    id = result["snapshotId"]
    page = site.get(f"/api/incidents/{id}")
    assert (page["incident"], page["run"]["status"]) == (None, "BUSY") and reasons.empty()
    site.stack.alerts.wait("snapshot_exported", sessionId="looked-at")
    site.stack.client.hdel(site.stack.keys("snapshots"), id)
    answer = site.send("GET", f"/api/snapshots/{id}")
    assert answer.json == result["snapshot"]
    assert answer.headers["Content-Disposition"] == f'attachment; filename="snapshot-{id}.json"'
    assert site.logged("snapshot_downloaded", snapshot=id)


def test_an_outage_is_one_group_which_follows_its_incidents(site):
    stack, fleet = site.stack, Foreign(site.stack, "outage")
    stalled = {"status": "BLOCKED", "observe": True}
    fleet.file([{"id": f"o-{n}", "stuckAt": "llm.py:7 in ask", **stalled} for n in range(130)], 0)
    site.wait("/api/page/groups", lambda got: got["open"] == 130, service="outage")
    fleet.file([{"id": "odd", "stuckAt": "db.py:1 in get", **stalled}], 0, first=200)
    got = site.wait("/api/page/groups", lambda got: got["open"] == 131, service="outage")
    counts = {"db.py:1 in get": 1, "llm.py:7 in ask": 130}
    assert [(each["place"], each["count"]) for each in got["groups"]] == list(counts.items())
    assert [sum(each) for each in zip(*got["plot"]["bars"], strict=True)] == [1, 130, 0]
    several = "service=outage&service=none&reason=no_progress&reason=x&state=open&state=closed"
    assert site.get(f"/api/incidents?{several}")["total"] == 131
    listed = site.get("/api/incidents", place="llm.py:7 in ask", offset=100)
    assert (listed["total"], len(listed["incidents"])) == (130, 30)

    odd = got["groups"][0]["latest"][0]["incidentId"]
    fleet.send(["report", json.dumps({"kind": "recovered", "incident": odd})])
    got = site.wait("/api/page/groups", lambda got: got["open"] == 130, service="outage")
    assert got["groups"][1]["standings"] == {"session_recovered": 1}, "open ones go first"
    (closed,) = site.get("/api/incidents", service="outage", state="closed")["incidents"]
    shown = json.loads(stack.cli("show", "--json", odd).stdout)
    assert (
        closed == shown["incident"] and site.get(f"/api/incidents/{odd}").items() >= shown.items()
    )

    # As Redis does with the oldest, when it has too many.
    stack.client.zrem(stack.keys("incidents"), odd)
    stack.client.delete(stack.keys("incident", odd))
    site.wait("/api/page/groups", lambda got: got["total"] == 1, service="outage")


def test_a_request_is_answered_once(site):
    Foreign(site.stack, "asker").ask("once", details={"ratio": float("nan")})
    (card,) = site.get("/api/requests")["requests"]
    assert (card["requestId"], card["details"]) == ("once", {"ratio": "NaN"})
    answer = site.send("POST", "/api/requests/once/deny", {"by": "Zoë", "reason": "Too much."})
    assert (answer.status, answer.json["state"]) == (200, "denied")
    again = site.send("POST", "/api/requests/once/deny", {"by": "Zoë"})
    assert (again.status, again.json) == (200, answer.json)
    assert site.send("POST", "/api/requests/once/deny", {"by": "Ann"}).status == 409
    late = site.send("POST", "/api/requests/once/approve", {"by": "Zoë"})
    assert late.status == 409 and re.search("denied by Zoë at .*: Too much", late.json["error"])
    listed = site.get("/api/requests")
    assert (listed["total"], listed["settled"][0]["state"]) == (0, "denied")
    assert site.logged("request_answered", request_id="once", by="Zoë", approves=False, taken=True)


def test_stalled_clients_are_bounded_and_hold_up_no_verdict(site, watchdog):
    head = f"POST /api/requests/a/deny HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    with ExitStack() as clients:
        for _ in range(70):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            client.sendall(f"{head}Content-Length: 9\r\n\r\n{{".encode())
        wait_for(lambda: site.send("GET", "/api/requests").status == 429)
        assert site.send("GET", "/healthz").status == 200
        reasons = hold(site.stack, watchdog, "meanwhile", idle=0.2)
        assert reasons.get(timeout=PATIENCE) == "no_progress"
    wait_for(lambda: site.send("GET", "/api/requests").status == 200)
    assert "http_failed" not in site.daemon.log


def test_a_web_server_that_does_nothing_at_all_holds_up_no_verdict(site, watchdog):
    """As under the heaviest query there could be. A scrape then counts that verdict."""

    def verdicts():
        page = site.send("GET", "/metrics", headers={})
        assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        wanted = {"namespace": site.stack.namespace, "reason": "session_timeout"}
        (count,) = (
            sample.value
            for family in text_string_to_metric_families(page.text)
            for sample in family.samples
            if (sample.name, sample.labels) == ("session_watchdog_verdicts_total", wanted)
        )
        return count

    assert verdicts() == 0
    (server,) = psutil.Process(site.daemon.pid).children()
    assert server.nice() > psutil.Process(site.daemon.pid).nice() or server.nice() >= 19
    server.suspend()
    try:
        reasons = hold(site.stack, watchdog, "unseen", timeout=0.2)
        assert reasons.get(timeout=PATIENCE) == "session_timeout"
        site.stack.alerts.wait("session_aborted", sessionId="unseen")
    finally:
        server.resume()
    wait_for(lambda: verdicts() == 1)
