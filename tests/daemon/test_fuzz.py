"""Any client may write to Redis, so each decoder must cope with anything."""

import json
import os
from contextlib import suppress

import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from agents_sdk.wire import encode
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.deadlocks import Entry
from agents_sdk.wire.judging.judge import judge, judge_silence
from agents_sdk.wire.judging.policy import Policy
from agents_sdk.wire.judging.records import BadRecord, Holder, Run
from session_watchdog.domain import reports, verdicts
from support.world import World

HOLDER = Holder("web1")
LIMIT = {"kind": "repeats", "key": "k", "step": "s", "limitMs": 1, "progressAt": 0, "calls": ["a"]}
RECORD = {"id": "job", "labels": {"a": "b"}, "step": "s", "stall": 1, "limits": [LIMIT]}
CAUSE = {"reason": "no_progress", "summary": "s", "step": "s", "stuckAt": "s", "inactiveMs": 1}
WORKERS = [{"name": "t", "stuckAt": "s", "stack": ["s"]}]
REPORTS = [
    {"kind": kind, "id": "w", "incident": "i", "run": 1, "session": RECORD, "cause": CAUSE}
    | {"strayTasks": WORKERS, "leakedThreads": WORKERS, "blockExited": True}
    for kind in ("warning", "snapshot", "opened", "failed", "aborted", "recovered", "ended")
]
EDGE = {"what": "w", "session": "job", "lock": "l", "slots": 1, "since": 0}
WAITS = {"id": "job", "key": "k", "waits": [EDGE], "holds": [{"lock": "l", "slots": 1}]}
HELLO = {"service": "s", "host": "h", "pid": 1, "leaseMs": 100}
COMMANDS = [
    {"id": "c", "incident": "i", "run": "1", "action": action, "cause": CAUSE, "condition": "k"}
    | {"stall": 0, "snapshot": True, "opens": True}
    for action in ("abort", "observe", "snapshot", "warn")
]

ODD = st.sampled_from(["", "\ud800", "\0", "é", "1", "x" * 20_000, 2**53 + 1, 10**400, -1, 0])
VALUES = st.recursive(
    ODD | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@st.composite
def damaged(draw, document):
    """A valid document with one part replaced or removed. Pure noise would not get far."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 9)) == 9:
        return draw(VALUES)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 5)) == 5:
        del copy[key]
    else:
        copy[key] = draw(damaged(copy[key]))
    return copy


def texts(*documents):
    return st.sampled_from(documents).flatmap(damaged).map(json.dumps)


def raws(*documents):
    return texts(*documents).map(str.encode) | st.binary(max_size=8)


def assert_can_be_sent(change):
    command = change.command and change.command.body
    assert json.loads(encode([change.head, change.base, command]).encode())


@settings(max_examples=300)
@given(raws(RECORD))
def test_a_record_is_refused_or_gives_a_verdict_that_can_be_sent(raw):
    with suppress(BadRecord):
        run = Run.parse(HOLDER, b"1", records.decode(raw))
        for verdict in (judge(run, 0), judge_silence(run, 1, 1)):
            assert_can_be_sent(verdicts.change_for(verdict, Policy()))


@given(raws(HELLO), st.sampled_from([None, b"1", b"nan", b"inf", b"\xff", b"1e300"]))
def test_a_holder_is_refused_or_gives_a_verdict_that_can_be_sent(raw, clock):
    with suppress(BadRecord):
        run = Run(Holder.parse(b"web1", raw, clock), "1", "job")
        assert_can_be_sent(verdicts.change_for(judge_silence(run, 1, 1), Policy()))


@settings(max_examples=400)
@given(raws(*REPORTS))
def test_a_report_is_refused_or_gives_a_change_that_can_be_sent(raw):
    with suppress(BadRecord):
        assert_can_be_sent(reports.change_for(HOLDER, records.decode(raw)))


@settings(max_examples=200)
@given(raws(WAITS), st.sampled_from([b"1 ", b"", b"nan "]))
def test_waits_are_refused_or_hold_text_that_can_be_sent(raw, order):
    with suppress(BadRecord):
        node = Entry.parse(b"web1-1", order + raw).node
        assert encode([node.session_id, *(edge.what for edge in node.edges)]).encode()


CHUNK = {"v": 1, "holder": "odd", "number": 1, "after": 0, "hello": HELLO, "clock": 5}
ITEMS = [["run", "1", 0, "{}"], ["renew", "1", 0], ["ended", "job"], ["report", "{}", "i", "{}"]]


@settings(max_examples=120)
@given(damaged(CHUNK | {"items": ITEMS}), texts(RECORD), texts(WAITS), texts(*REPORTS))
def test_whatever_a_client_sends_the_daemon_scans_on_and_clears_up(
    shared_redis, tmp_path_factory, chunk, record, waits, report
):
    folder = tmp_path_factory.getbasetemp() / "fuzzed"
    with shared_redis.client() as client, World(client, os.urandom(4).hex(), folder) as world:
        holder = world.holder(lease=0.1)
        try:
            holder.send(chunk)
        except redis.ResponseError as error:
            assert "BADCHUNK" in str(error)
            assert world.key_names() == []
        holder.beat(["run", "1", 0, record], ["waits", "1", waits], ["report", report, "i", "{}"])
        world.watched(2, step_ms=200)
        assert [name for name in world.leaked_keys() if b"web1" in name] == []
        assert all(event["schemaVersion"] == 1 for event in world.events)


@settings(max_examples=200)
@given(raws(*COMMANDS))
def test_whatever_the_keeper_is_told_it_beats_on_for_the_other_sessions(
    shared_redis, tmp_path_factory, raw
):
    folder = tmp_path_factory.getbasetemp() / "fuzzed"
    with shared_redis.client() as client, World(client, os.urandom(4).hex(), folder) as world:
        process = world.process(lease=0.5)
        process.raise_errors = lambda: None  # It may complain, in its log.
        process.open("addressed", idle=0.3, is_busy=True)
        bystander = process.open("bystander", idle=0.3, is_busy=True)
        world.watched()
        process.keeper.hear_commands([raw])
        world.watched(1, step_ms=200)
        assert bystander.is_open
        assert world.of("deadlock_detected") == []
