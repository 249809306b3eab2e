"""Silences over HTTP."""

import pytest

from support.dashboard import TOKEN, USER_HEADER, stall


def test_a_silence_is_added_once_shows_on_its_incidents_and_is_removed(site):
    _, ids = stall(site, "noisy", [{"id": "a", "labels": {"team": "x"}}, {"id": "b"}])
    body = {"services": ["noi*"], "labels": {"team": ["x"]}, "for": "1h", "comment": "Known."}
    headers = {"Authorization": f"Bearer {TOKEN}", USER_HEADER: "ann", "Idempotency-Key": "k"}
    first, again = (site.send("POST", "/api/silences", body, headers).json for _ in range(2))
    (listed,) = site.get("/api/silences")["silences"]
    id = listed["silenceId"]
    assert (first["silenceId"], again["silenceId"], listed["by"]) == (id, id, "ann")
    assert 3_500_000 < listed["leftMs"] <= 3_600_000
    site.wait("/api/page/groups", lambda got: got["groups"][0]["silenced"] == 1)
    assert site.get(f"/api/incidents/{ids['a']}")["silence"]["comment"] == "Known."

    assert site.send("DELETE", f"/api/silences/{id}", headers=headers).status == 200
    assert site.send("DELETE", f"/api/silences/{id}").status == 404
    page = site.get(f"/api/incidents/{ids['a']}")
    assert (page["silence"], page["incident"]["silenced"]["by"]) == (None, "ann")
    assert site.logged("silence_removed", silence=id, user="ann")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"services": ["a"]}, "`for` is missing"),
        ({"services": ["a"], "for": "soon"}, "not a duration"),
        ({"services": ["a"], "for": "inf"}, "ends by itself"),
        ({"for": 60}, "would mute every hang"),
        ({"service": "a", "for": 60}, "Use: services"),
        ({"services": "a", "for": 60}, "`services` is str, not list"),
        ({"services": ["a"], "for": 60, "comment": 7}, "`comment` is int"),
    ],
)
def test_a_wrong_silence_is_told_the_cause(site, body, words):
    answer = site.send("POST", "/api/silences", body)
    assert answer.status == 400 and words in answer.json["error"]
