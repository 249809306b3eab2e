"""From events to one message, and to the state file and back."""

import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from session_watchdog.cli.commands.notify import _default_state
from session_watchdog.config.notify import dashboard_root
from session_watchdog.config.settings import Sources
from session_watchdog.control.filters import Filter
from session_watchdog.domain import events
from session_watchdog.mqtt.status import Status
from session_watchdog.notify import pending
from session_watchdog.notify.digest import Digest
from session_watchdog.notify.message import BODY_MAX, TITLE_MAX, Composer, Message
from session_watchdog.notify.state import State
from session_watchdog.notify.state_file import StateError, StateFile
from session_watchdog.notify.target import Target
from session_watchdog.notify.text import inert
from session_watchdog.notify.urls import target_urls
from session_watchdog.subscriber.event import typed

LINE = "agent.py:57 in answer"
NOW = datetime(2026, 1, 5, 3, 0, tzinfo=UTC)


def event(type, number=1, **fields):
    head = events.head(type, "No progress for 30 s.", time=events.timestamp(NOW))
    about = {"incidentId": f"i{number}", "sessionId": f"ticket-{number}", "service": "support"}
    cause = {"reason": "no_progress", "stuckAt": LINE}
    return typed({"id": "x", "epoch": "e", "seq": 1, **head, **about, **cause, **fields})


class Desk:
    """One target's view."""

    def __init__(self):
        self.state = State("default")
        self.state.set_targets({"key": "JSON"})
        self.outbox, self.pending = self.state.outboxes["key"], self.state.pending

    def hear(self, *arguments, **fields):
        if news := self.pending.news_of(event(*arguments, **fields)):
            self.outbox.add(news)

    def message(self, room=32_768, namespace="default", dashboard=None):
        # By way of the stored form, which must lose nothing.
        state = State.decode(self.state.encode())
        assert state.outboxes == self.state.outboxes
        digest, self.outbox.unsent = state.outboxes["key"].unsent, Digest()
        composer = Composer(namespace, dashboard)
        return composer.compose(digest, state.pending, room) if digest else None


@pytest.fixture
def desk():
    return Desk()


def test_an_outage_reads_as_one_problem_and_then_as_its_resolution(desk):
    for number in range(1_200):
        desk.hear("deadlock_detected", number)
    for number in range(1_198):
        desk.hear("session_aborted", number)
    assert desk.message(dashboard="https://wd.example/") == (
        f"Watchdog: 1,200 sessions hung at {LINE}",
        f"1,200 sessions hung at {LINE}\n"
        "Since Jan 05 03:00:00 UTC: 1,198 aborted, 2 still open.\n"
        "Cause: no_progress. No progress for 30 s.\n"
        "Service: support; session: ticket-0, ticket-1, ticket-2, …\n"
        "session-watchdog show i0\n"
        "https://wd.example/#/incidents/i0?namespace=default",
        "failure",
    )
    desk.hear("session_recovered", 1_198)
    _, body, kind = desk.message()
    assert "1 recovered, 1 still open" in body and kind == "info"
    desk.hear("session_ended", 1_199)
    assert desk.message()[::2] == (f"Watchdog: Resolved: 1 incident at {LINE}", "success")


@pytest.mark.parametrize(("story", "reason", "title", "kind"), [
    ("deadlock_detected session_aborted", "no_progress", "1 session hung", "warning"),
    ("deadlock_detected abort_failed", "no_progress", "1 session could not be freed", "failure"),
    ("abort_failed", "operator", "1 session could not be freed", "failure"),
    ("session_lost", "operator", "1 session lost", "failure"),
    ("session_aborted", "budget_exhausted", "1 session aborted over budget", "warning"),
    ("stall_warning", "slow_step", "1 warning", "warning"),
    ("deadlock_detected deadlock_detected", "no_progress", "1 session hung", "failure"),
])  # fmt: skip
def test_the_title_and_the_kind_say_the_worst(desk, story, reason, title, kind):
    for type in story.split():
        desk.hear(type, reason=reason)
    assert desk.message()[::2] == (f"Watchdog: {title} at {LINE}", kind)


@pytest.mark.parametrize(("story", "reason"), [
    ("deadlock_detected session_aborted", "no_progress"),
    ("session_aborted", "budget_exhausted"), ("stall_warning", "slow_step"),
])  # fmt: skip
def test_lesser_news_beside_the_last_resolution_does_not_keep_an_alarm_open(desk, story, reason):
    desk.hear("deadlock_detected", 1)
    assert desk.message().kind == "failure"
    desk.hear("session_recovered", 1)
    for type in story.split():
        desk.hear(type, 2, reason=reason)
    assert desk.message().kind == "success"


def test_a_new_request_is_never_sent_as_a_success(desk):
    desk.hear("deadlock_detected")
    desk.message()
    desk.hear("session_aborted")
    desk.hear("input_needed", requestId="r1")
    assert desk.message().kind == "warning"
    desk.hear("input_expired", requestId="r1")
    assert desk.message().kind == "success"


@pytest.mark.parametrize("turn", range(9))
def test_a_loss_amid_flapping_is_told_and_does_not_hide_the_return(desk, turn):
    notices = [
        desk.pending.notice_of_trouble(pending.trouble_of(Status(state)), NOW)
        for state in ("offline", "online") * 4
    ]
    notices.insert(turn, desk.pending.notice_of_loss(event("history_lost", summary="Redis forgot")))
    for notice in notices:
        desk.outbox.add(notice)
    title, body, kind = desk.message()
    assert title == "Watchdog: the watchdog is online again; alerts may have been lost"
    assert "Redis forgot" in body and kind == "success"


def test_what_needs_nobody_is_not_told(desk):
    desk.hear("session_aborted", reason="operator")
    desk.hear("session_aborted", reason="parent_aborted")
    desk.hear("snapshot_exported")
    desk.hear("from_a_later_release")
    assert desk.message() is None


def test_a_request_comes_with_its_commands_and_then_its_answer(desk):
    request = {"requestId": "r1", "stagnantStep": "refund"}
    desk.hear("input_needed", **request)
    title, body, _ = desk.message(namespace="a b", dashboard="http://wd/")
    assert title == "Watchdog (a b): 1 request for a decision"
    assert body.splitlines() == [
        "Session ticket-1 of support needs a decision: refund",
        "session-watchdog requests r1 --namespace 'a b'",
        "session-watchdog approve r1 --namespace 'a b'",
        "session-watchdog deny r1 --namespace 'a b'",
        "http://wd/#/requests/r1?namespace=a%20b",
    ]
    desk.hear("input_needed", **request)
    assert desk.message() is None
    desk.hear("input_answered", **request, approved=True, answeredBy="ana")
    assert desk.message().body == "Session ticket-1 of support: refund was approved by ana."
    desk.hear("input_needed", **request)
    desk.hear("input_answered", **request, approved=False)
    desk.hear("input_expired", **request)
    assert desk.message().body == "Session ticket-1 of support: refund was not answered in time."


def test_what_redis_may_have_lost_does_not_stay_open(desk):
    desk.hear("deadlock_detected", 1)
    notice = desk.pending.notice_of_loss(event("history_lost"))
    assert "may get no resolution" in notice.text
    desk.message()
    desk.hear("session_aborted", 2)
    assert desk.message().kind == "success"


def test_trouble_is_told_once_and_no_resolution_hides_it(desk):
    offline = pending.trouble_of(Status("offline"))
    assert desk.pending.notice_of_trouble(None, NOW) is None
    assert desk.pending.notice_of_trouble(offline, NOW).title == "the watchdog is offline"
    assert desk.pending.notice_of_trouble(offline, NOW) is None
    desk.hear("session_aborted")
    assert desk.message().kind == "info"


@pytest.mark.parametrize("room", [160, 1_024, 2_000, 32_768])
def test_the_message_and_the_state_stay_small_and_the_worst_comes_first(desk, room, monkeypatch):
    monkeypatch.setattr(pending, "OPEN_MAX", 100)
    for number in range(150):
        desk.hear("deadlock_detected", number, stuckAt=f"{number}.py" * 99, sessionId="é" * 320)
        desk.hear("input_needed", number, requestId=f"r{number}")
    desk.hear("abort_failed", 7, stuckAt="7.py" * 99)
    assert len(desk.state.encode()) < 40_000
    title, body, _ = desk.message(room)
    assert len(title) <= TITLE_MAX and len(body) <= min(room - len(title), BODY_MAX)
    assert title.startswith("Watchdog: 1 session could not be freed at 7.py")
    assert room < 1_000 or body.startswith("1 session could not be freed")
    assert room < 1_000 or body.endswith("incidents and session-watchdog requests")


MARKUP = re.compile(r"[@<>\[\]*`~|&\x00-\x09\x0b-\x1f\u202e]|://|_(?![^\W_])")
PIECES = "@everyone <!here> <@U1> [a](http://b) **x** _y_ `z` ||s|| &lt; \u202e \ud800 \n : / _ a"


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES.split(" ")), min_size=1, max_size=30).map("".join))
def test_users_text_stays_text(text):
    desk = Desk()
    names = "sessionId service reason summary stuckAt stagnantStep answeredBy incidentId requestId"
    fields = dict.fromkeys(names.split(), text + "!")
    for type in "deadlock_detected", "input_needed":
        desk.hear(type, **fields)
    desk.hear("input_answered", **fields | {"requestId": "r1"})
    title, body, _ = desk.message()
    assert not MARKUP.search(title + "\n" + body) and "\n" not in title
    assert len(body.splitlines()) == 8 and body.encode()


def test_ordinary_names_are_left_as_they_are():
    text = "src/my-agent.py:57 in _call_model (注文 #4)"
    assert inert(text, 100) == text
    assert inert("Redis is away.\nStart it.", 100) == "Redis is away. Start it."


def test_a_mended_url_inherits_the_news_of_the_one_that_it_replaces(desk):
    desk.hear("deadlock_detected")
    assert desk.state.set_targets({"added": "Slack", "mended": "JSON"}) == 0
    assert [bool(outbox.unsent) for outbox in desk.state.outboxes.values()] == [False, True]
    assert desk.state.set_targets({"added": "Slack"}) == 1


@pytest.mark.parametrize(("change", "words"), [
    ({"version": 2}, "it is in version 2"), ({"namespace": "other"}, "of namespace 'other'"),
    ({"reached": {"e": "1"}}, "`reached` is str"), ({"targets": {"k": {}}}, "`groups`"),
    (None, "not a JSON object"),
])  # fmt: skip
def test_a_state_file_that_is_not_understood_is_refused_and_kept(tmp_path, change, words):
    content = json.dumps(json.loads(State("default").encode()) | change) if change else "notes"
    (path := tmp_path / "state.json").write_text(content)
    with StateFile(path) as file, pytest.raises(StateError, match=words):
        file.load("default")
    assert path.read_text() == content


def test_one_process_at_a_time_has_the_state_and_a_failed_save_keeps_the_old(tmp_path):
    state = State("default", reached={"e": 4})
    with StateFile(tmp_path / "state") as file:
        with pytest.raises(StateError, match="Another `notify`"), StateFile(file.path):
            pass
        file.save(state.encode())
        (tmp_path / "state.new").mkdir()
        with pytest.raises(StateError, match="could not resume"):
            file.save(b"")
        assert file.load("default") == state


def test_urls_come_from_arguments_and_the_file_or_else_the_variable(tmp_path):
    (file := tmp_path / "urls").write_text(
        "# a://no\n b://x/#ops?to=1,2 \r\n\na://x  # was z://y\n"
    )
    assert target_urls(["a://x"], [str(file)], "c://x") == ["a://x", "b://x/#ops?to=1,2"]
    (second := tmp_path / "more").write_text("d://x")
    assert target_urls([], [str(second), str(file)], "") == ["d://x", "b://x/#ops?to=1,2", "a://x"]
    assert target_urls([], [], "a://x, b://y c://z\nd://w") == [
        "a://x", "b://y", "c://z", "d://w",
    ]  # fmt: skip


@pytest.mark.parametrize(("read", "words"), [
    (lambda: target_urls([], [], ""), "There is no URL"),
    (lambda: target_urls([f"a://secret{n}" for n in range(33)], [], ""), "at most 32"),
    (lambda: target_urls([], ["a://secret"], ""), "the name of a file"),
    (lambda: target_urls([], ["/dev/zero"], ""), "over 256 KiB"),
    (lambda: dashboard_root("http://wd/#token=secret"), "no token"),
    (lambda: dashboard_root("http://me:secret@wd/"), "no token"),
    (lambda: dashboard_root("wd:8080"), "plain address"),
])  # fmt: skip
def test_bad_urls_are_refused_and_not_repeated(read, words):
    with pytest.raises(ValueError, match=words) as caught:
        read()
    assert "secret" not in str(caught.value)


def test_files_that_share_a_name_are_separate_places(desk):
    desk.hear("deadlock_detected", 1, stuckFile="/srv/billing/agent.py")
    assert desk.message().title == f"Watchdog: 1 session hung at {LINE}"
    desk.hear("deadlock_detected", 2, stuckFile="/srv/search/agent.py")
    message = desk.message()
    assert message.title == f"Watchdog: 1 session hung at search/{LINE}"
    assert "Still open elsewhere: 1 incident." in message.body


@pytest.mark.parametrize(
    ("url", "count"),
    [("pagerduty://a@b", 2), ("pagertree://int_abcdefgh1234", 2), ("pagerduty://a@b?action=map", 4),
     ("json://127.0.0.1", 4)],
)  # fmt: skip
def test_good_news_raises_no_alarm_at_a_pager(url, count):
    kinds, target = ["failure", "warning", "info", "success"], Target(1, url)
    assert [kind for kind in kinds if target.wants(Message("", "", kind))] == kinds[:count]


def test_one_value_of_a_filter_keeps_the_state_file_that_it_had():
    settings = Sources({}, {}).load()
    path = _default_state(settings, Filter(services=("support",), labels={"team": ("a",)}))
    assert path.name == "4cb5f280cd32a9df.json"
    assert _default_state(settings, Filter(services=("a", "b"))) == _default_state(
        settings, Filter(services=("b", "a"))
    )


def test_many_lines_that_wait_for_one_provider_read_as_one_problem(desk):
    for number in range(400):
        desk.hear("deadlock_detected", number, stuckAt=f"a.py:{number % 3}", peer="llm.example")
    title, body, _ = desk.message()
    assert title == "Watchdog: 400 sessions hung waiting for llm.example"
    assert "Waiting for: llm.example" in body
    desk.hear("deadlock_detected", 400, peer="llm.example")
    desk.hear("deadlock_detected", 401, stuckAt="b.py:1")
    assert desk.message().title == "Watchdog: 2 sessions hung in several places"


def test_a_budget_that_is_only_observed_does_not_make_a_real_abort_look_observed(desk):
    budget = {"reason": "budget_exhausted", "wouldAbort": True}
    desk.hear("stall_warning", 1, **budget)
    assert desk.message().title == f"Watchdog: 1 warning (would have been aborted) at {LINE}"
    desk.hear("stall_warning", 2, **budget)
    desk.hear("deadlock_detected", 3)
    title, body, _ = desk.message()
    assert title == f"Watchdog: 1 session hung at {LINE}"
    assert "1 would have been aborted" in body


def test_observe_mode_says_what_would_have_been_aborted(desk):
    desk.hear("deadlock_detected", 1, wouldAbort=True)
    assert desk.message().title == f"Watchdog: 1 session hung (would have been aborted) at {LINE}"
    desk.hear("deadlock_detected", 2, wouldAbort=True)
    desk.hear("deadlock_detected", 3)
    title, body, _ = desk.message()
    assert "2 sessions hung" in title and "1 would have been aborted (observe mode)" in body
    desk.hear("session_recovered", 1, wouldAbort=True)
    assert desk.message().title == f"Watchdog: Resolved: 1 incident at {LINE}"
