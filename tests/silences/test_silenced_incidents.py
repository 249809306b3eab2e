"""What a silence does to events, incidents and notifications, on real Redis."""

import math

import pytest

from session_watchdog.control import silences as control
from session_watchdog.control.problems import NotFound
from session_watchdog.control.silences import Matchers
from session_watchdog.domain import events
from session_watchdog.domain.silences import Silence, Silences
from session_watchdog.notify.pending import Pending
from session_watchdog.store import incidents, silences
from session_watchdog.subscriber.event import typed
from support.schemas import strict
from support.waiting import wait_for
from support.world import World, finish
from support.world_agents import report, run

TESTS = Matchers(services=("test*",))


class OnCall(World):
    @property
    def store(self):
        self.watched()
        return self.daemons[0].scanner.namespace

    def silence(self, matchers=TESTS, seconds=3600, **options):
        options = {"by": "ada", "comment": "known", **options}
        added = finish(control.add_silence(self.store, matchers, seconds=seconds, **options))
        return added["silenceId"]

    def lift(self, id):
        return finish(control.remove_silence(self.store, id))

    def listed(self):
        return [each["silenceId"] for each in finish(control.list_silences(self.store))]

    def history(self):
        page = finish(incidents.incidents_page(self.store))
        return [each.as_json()["silenced"] for each in page.items]

    def told(self):
        """What a notifier makes of the whole log."""
        pending = Pending()
        for each in self.events:
            strict("event").validate(each)
        return [news.what for each in self.events if (news := pending.news_of(typed(each)))]

    def hang(self, **options):
        self.agent = self.process(lease=0.5, grace=1)
        work = self.agent.open("job", idle=1, **options)
        self.watched(1.4)
        return work


@pytest.fixture
def world(shared_redis, namespace, tmp_path):
    with shared_redis.client() as client, OnCall(client, namespace, tmp_path) as world:
        yield world


def test_a_silenced_hang_is_aborted_and_recorded_and_nobody_is_told(world):
    id = world.silence()
    work = world.hang()
    work.touch()
    world.watched(0.3)
    assert work.aborted.reason == "no_progress"
    assert world.story() == ["deadlock_detected", "session_aborted"]
    assert {each["silencedBy"] for each in world.events} == {id}
    world.lift(id)
    world.watched(0.1)
    assert world.told() == []
    assert world.history() == [{"silenceId": id, "comment": "known", "by": "ada"}]


def test_another_service_is_not_silenced(world):
    world.silence(Matchers(services=("noisy*",)))
    world.hang()
    assert (world.told(), world.history()) == (["hung"], [None])


@pytest.mark.parametrize(("observe", "news"), [(True, "hung"), (False, "abort_failed")])
def test_what_is_still_open_when_its_last_silence_ends_is_told_once(world, observe, news):
    longer, shorter = world.silence(seconds=7200), world.silence()
    work = world.hang(observe=observe)
    world.watched(1.5)
    world.lift(longer)
    world.watched(0.1)
    assert (world.told(), world.history()[0]["silenceId"]) == ([], shorter)
    world.lift(shorter)
    world.daemons[0].kill()
    world.daemon()
    world.watched(1.5)
    assert world.told() == [news]
    work.touch()
    world.watched(0.5)
    assert world.told() == [news, "session_recovered" if observe else "session_aborted"]


def test_a_silence_ends_by_itself_and_leaves_nothing_behind(world):
    id = world.silence()
    world.hang(observe=True)
    key = world.keys("alert-silences")
    world.redis.hset(key, id, b"1 " + world.redis.hget(key, id).split(b" ", 1)[1])  # An hour on.
    world.watched(10, step_ms=200)
    assert (world.told(), world.redis.exists(key)) == (["hung"], 0)
    world.silence(seconds=0.02)
    wait_for(lambda: world.listed() == [])


def test_silencing_an_open_incident_mutes_its_failure_but_not_its_end(world):
    work = world.hang()
    id = world.silence()
    world.watched(1.5)
    assert world.history()[0]["silenceId"] == id
    assert (world.story()[-1], world.told()) == ("abort_failed", ["hung"])
    work.touch()
    world.watched(0.3)
    assert world.told() == ["hung", "session_aborted"]


@pytest.mark.parametrize(("is_early", "told"), [(True, []), (False, ["hung", "session_ended"])])
def test_a_silenced_process_that_is_lost_pages_nobody(world, is_early, told):
    if is_early:
        world.silence()
    world.hang(observe=True)
    world.silence()
    world.agent.kill()
    world.watched(7, step_ms=200)
    assert (world.story()[-1], world.told()) == ("session_lost", told)


def test_warnings_are_silenced_and_requests_for_a_person_are_not(world):
    world.silence(Matchers(services=("*",)))
    world.holder().beat(run(), report("warning", "w1"), report("request", "r1", id="r1", key="pay"))
    world.watched(0.1)
    marks = [(each["type"], "silencedBy" in each) for each in world.events]
    assert marks == [("stall_warning", True), ("input_needed", False)]


def test_every_open_incident_is_found_among_many_closed_ones(world, monkeypatch):
    monkeypatch.setattr(incidents, "PAGE_MAX", 4)
    kinds = ["opened", *["aborted"] * 9, *["opened"] * 6]
    world.holder().beat(run(), *(report(kind, f"i{n}") for n, kind in enumerate(kinds)))
    world.watched(0.1)
    world.silence(Matchers(services=("web",)))
    world.watched(0.1)
    assert [bool(each) for each in world.history()] == [kind == "opened" for kind in kinds[::-1]]


@pytest.mark.parametrize(
    "record",
    [b"", b"\xff", b"9" * 400 + b" 1 {}", b'9999999999999 1 {"v":1}', b"9999999999999 1 ["],
)
def test_a_corrupt_silence_mutes_nothing_and_stops_nothing(world, record):
    world.redis.hset(world.keys("alert-silences"), "bad", record)
    good = world.silence(Matchers(services=("other",)))
    world.hang()
    assert (world.told(), world.listed()) == (["hung"], [good])


@pytest.mark.parametrize(
    ("matchers", "options", "words"),
    [
        (Matchers(), {}, "every hang"),
        (Matchers(services=("",)), {}, "0 bytes"),
        (Matchers(services=("\ud800",)), {}, "Unicode"),
        (Matchers(services=("a",), labels={"team": ()}), {}, "has no value"),
        (Matchers(services=tuple(map(str, range(65)))), {}, "up to 64"),
        (Matchers(places=("x" * 5000, "y" * 5000)), {}, "Shorten"),
        (TESTS, {"seconds": math.inf}, "ends by itself"),
        (TESTS, {"seconds": math.nan}, "ends by itself"),
        (TESTS, {"comment": "x" * 1025}, "1024 bytes"),
        (TESTS, {"by": ""}, "who silences"),
    ],
)
def test_a_bad_silence_is_refused(world, matchers, options, words):
    with pytest.raises(ValueError, match=words):
        world.silence(matchers, **options)
    assert world.listed() == []


def test_the_number_of_silences_is_bounded_and_a_repeat_adds_none(world, monkeypatch):
    monkeypatch.setattr(silences, "SILENCES_MAX", 2)
    assert [world.silence(id=id) for id in "aab"] == ["a", "a", "b"]
    with pytest.raises(ValueError, match="limit"):
        world.silence()
    world.lift("a")
    with pytest.raises(NotFound, match="may have ended"):
        world.lift("a")
    assert world.listed() == ["b"]


@pytest.mark.parametrize(
    ("matchers", "matches"),
    [
        ({"services": ("x", "noisy*")}, True),
        ({"services": ("noisy",)}, False),
        ({"services": ("noisy[1]",)}, True),
        ({"services": ("noisy???",), "reasons": ("repetition",)}, False),
        ({"reasons": ("no_*",), "labels": {"team": ("x", "se*")}}, True),
        ({"labels": {"team": ("search",), "tier": ("*",)}}, False),
        ({"labels": {"team": ("x", "search")}}, True),
        ({"labels": {"team": ("search",)}, "services": ("other",)}, False),
        ({"places": ("/srv/app/agent.py:57 in answer",)}, True),
        ({"places": ("app/agent.py:57 in answer",)}, True),
        ({"places": ("agent.py:57",)}, True),
        ({"places": ("agent.py",)}, True),
        ({"places": ("* in answer",)}, True),
        ({"places": ("agent.py:5",)}, False),
        ({"places": ("gent.py",)}, False),
        ({"places": ("lib/agent.py",)}, False),
    ],
)
def test_matching(matchers, matches):
    base = events.base() | {"service": "noisy[1]", "reason": "no_progress"}
    base |= {"stuckAt": "agent.py:57 in answer", "stuckFile": "/srv/app/agent.py"}
    silence = Silence("s", Matchers(**matchers), "", "ada", "", "", 1)
    assert bool(Silences([silence]).covering(base | {"labels": {"team": "search"}})) == matches
