"""The token that may only read, and the record of who acted."""

import json

import pytest

from session_watchdog.config.settings import Sources
from session_watchdog.config.values import SettingsError
from session_watchdog.web.access import Access, TooManyGuesses
from session_watchdog.web.app import make_app
from support.dashboard import READ_TOKEN, TOKEN, USER_HEADER, Client, Dashboard, Foreign, hold
from support.waiting import PATIENCE


def as_user(name):
    return {"Authorization": f"Bearer {TOKEN}", USER_HEADER: name}


def test_a_reader_reads_everything_and_is_refused_every_action(site, watchdog):
    reasons = hold(site.stack, watchdog, "x")
    Foreign(site.stack, "asker").ask("x")
    (taken,) = site.send("POST", "/api/sessions/x/snapshot").json["results"]
    key = site.send("POST", "/sign-in", {"token": READ_TOKEN}, headers={}).json["key"]
    names = {"id": "x", "action": "abort", "answer": "approve"}
    actions = [
        (route.method, route.resource.canonical.format(**names))
        for route in make_app(None, None, None).router.routes()
        if route.method not in ("GET", "HEAD", "OPTIONS") and "/api/" in route.resource.canonical
    ]
    assert ("POST", "/api/sessions/x/abort") in actions
    for reader in (Client(site.port, READ_TOKEN), Client(site.port, key)):
        for method, path in actions:
            answer = reader.send(method, path)
            assert answer.status == 403 and "may only read" in answer.json["error"]
        assert [each["sessionId"] for each in reader.get("/api/sessions")["sessions"]] == ["x"]
        assert reader.get(f"/api/snapshots/{taken['snapshotId']}") == taken["snapshot"]
        assert reader.get("/api/requests/x")["state"] == "pending"
        assert reader.get("/api/page/overview")["mayAct"] is False
    assert reasons.empty() and READ_TOKEN not in site.daemon.log


def test_guesses_at_a_short_read_token_do_not_lock_out_the_operator():
    access = Access("x" * 16, read_token="short")
    assert (access.allows("short"), access.allows("x" * 16)) == ("reader", "operator")
    for _ in range(10):
        assert access.allows("guess") is None
    with pytest.raises(TooManyGuesses):
        access.allows("short")
    assert access.allows(access.sign_in("x" * 16)) == "operator"


def test_an_action_is_recorded_under_the_user_that_the_proxy_names(site, watchdog):
    reasons = hold(site.stack, watchdog, "by-proxy")
    answer = site.send("POST", "/api/sessions/by-proxy/abort", headers=as_user("Zoë".encode()))
    assert reasons.get(timeout=PATIENCE) == "operator"
    assert site.stack.alerts.wait("session_aborted", sessionId="by-proxy")["orderedBy"] == "Zoë"
    incident = site.get(f"/api/incidents/{answer.json['results'][0]['incidentId']}")["incident"]
    assert (incident["orderedBy"], incident["summary"]) == ("Zoë", "An operator (Zoë) aborted it.")
    assert site.logged("abort_finished", session="by-proxy", user="Zoë")

    for id, name, kept in (("a", "ann", "ann"), ("b", b"\xff" + b"n" * 900, r"\udcff" + "n" * 250)):
        Foreign(site.stack, f"asker{id}").ask(id)
        answer = site.send("POST", f"/api/requests/{id}/deny", {"by": "Bob"}, as_user(name))
        assert answer.json["by"] == kept


def test_the_header_counts_only_from_the_proxy(idle_stack):
    site = Dashboard.start(idle_stack, SESSION_WATCHDOG_HTTP_PROXIES="192.0.2.1, 2001:db8::/32")
    hold(idle_stack, idle_stack.watchdog(), "job")
    site.send("POST", "/api/sessions/job/abort", headers=as_user("ann"))
    assert idle_stack.alerts.wait("session_aborted")["orderedBy"] == "dashboard at 127.0.0.1"
    assert site.logged("abort_finished", user=None)


def test_the_command_line_records_who_aborted(site, watchdog):
    hold(site.stack, watchdog, "by-hand")
    (result,) = json.loads(site.stack.cli("abort", "by-hand", "--by", "ann", "--json").stdout)
    assert "An operator (ann) aborted it." in site.stack.cli("show", result["incidentId"]).stdout


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"TOKEN": "hunter2", "READ_TOKEN": "hunter2"}, "readers could act too"),
        ({"READ_TOKEN": "hunter2 x"}, "READ_TOKEN: .* without spaces"),
        ({"USER_HEADER": "X-User: ann"}, "the name alone"),
        ({"USER_HEADER": "Authorization"}, "holds a secret"),
        ({"PROXIES": "proxy.internal"}, "not an IP address"),
        ({"PROXIES": "10.1.2.3/8"}, "10.1.0.0/16"),
        ({"PROXIES": ","}, "Give 1 to"),
    ],
)
def test_a_wrong_setting_is_told_the_mend(given, words):
    with pytest.raises(SettingsError, match=words) as refusal:
        Sources({}, {f"SESSION_WATCHDOG_HTTP_{name}": it for name, it in given.items()}).load()
    assert "hunter2" not in str(refusal.value)
