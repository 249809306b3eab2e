"""Requests in Redis, with the watch clock set by the test."""

import asyncio

import pytest
import redis

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.store.pages import PAGE_MAX
from session_watchdog.store.questions import (
    answer_question,
    question_pages,
    questions_page,
    read_question,
)


def set_watch_clock(client, ms):
    client.stack.client.hset(client.stack.keys.meta, "clock", ms)


async def approve(store, id):
    return await answer_question(store, id, approves=True, by="ann", reason="fine")


async def listed(store, **options):
    return [each.id async for page in question_pages(store, **options) for each in page.items]


async def test_of_many_answers_at_once_one_stands(client, store):
    client.call(client.filing("a"))
    answers = await asyncio.gather(
        *(answer_question(store, "a", approves=n % 2 == 0, by=f"p{n}") for n in range(10))
    )
    (winner,) = [n for n, each in enumerate(answers) if each.is_taken]
    state = "denied" if winner % 2 else "approved"
    assert {(each.question.state, each.question.by) for each in answers} == {(state, f"p{winner}")}
    assert client.call(["check", "a", 0])[0] == [[state.encode(), f"p{winner}".encode(), b""]]
    assert (await listed(store), await listed(store, settled=True)) == ([], ["a"])


async def test_an_answer_is_late_once_the_agent_or_the_watch_clock_says_so(client, store):
    client.call(*(client.filing(id, 1_000) for id in ("early", "closed", "gone")))
    client.call(client.filing("endless", None))
    set_watch_clock(client, 999)
    assert (await approve(store, "early")).is_taken
    assert client.states(["check", "closed", 0]) == ["expired"]
    set_watch_clock(client, 1_000)
    assert (await read_question(store, "gone")).state == "expired"
    for clock in 1_000, 0:
        set_watch_clock(client, clock)
        for id in "closed", "gone":
            is_taken, _, question = await approve(store, id)
            assert (is_taken, question.state, question.by) == (False, "expired", None)
    set_watch_clock(client, 10**12)
    assert (await approve(store, "endless")).is_taken


async def test_filing_again_neither_extends_the_time_nor_alerts_again(client, store):
    client.call(client.filing("a", 1_000))
    set_watch_clock(client, 400)
    assert client.states(client.filing("a", 1_000), holder="second") == ["pending"]
    question = await read_question(store, "a")
    assert (question.left_ms, question.run.id) == (600, "second-1")
    assert client.stack.client.xlen(client.stack.keys("reports")) == 1


async def test_only_the_latest_run_can_say_that_it_missed_the_answer(client, store):
    client.call(client.filing("a"), holder="older")
    client.call(client.filing("a"))
    await approve(store, "a")
    assert client.states(["missed", "a", "1"], holder="older") == ["approved"]
    assert client.states(["missed", "a", "1"]) == ["expired"]
    assert "the answer of ann did not reach" in (await read_question(store, "a")).standing


async def test_pages_are_bounded_in_rows_and_bytes_and_lose_nothing(client, store):
    ids = [f"r{n}" for n in range(PAGE_MAX + 30)]
    client.call(*map(client.filing, ids[:PAGE_MAX]))
    client.call(*(client.filing(id, details="x" * 60_000) for id in ids[PAGE_MAX:]))
    first = await questions_page(store)
    await approve(store, first.items[-1].id)
    second = await questions_page(store, first.cursor)
    third = await questions_page(store, second.cursor)
    assert [len(page.items) for page in (first, second, third)] == [PAGE_MAX, 18, 12]
    assert [each.id for page in (first, second, third) for each in page.items] == ids


async def test_abandoned_requests_expire_and_the_oldest_settled_ones_go(client, store):
    client.bound("SETTLED_MAX", 2)
    client.call(*(client.filing(f"r{n}", 100 + n) for n in range(5)))
    set_watch_clock(client, 200)
    assert client.call(after=0)[1:] == [5, [b"r3", b"r4"]]
    assert (await listed(store), await listed(store, settled=True)) == ([], ["r4", "r3"])
    raw, keys = client.stack.client, client.stack.keys
    left = raw.keys(keys("request", "*"))
    assert len(left) == 2 and not raw.exists(keys("requests-due"))
    assert int(raw.hget(keys.meta, "requestBytes")) == sum(int(raw.hget(k, "bytes")) for k in left)


@pytest.mark.parametrize(("bound", "value"), [("PENDING_MAX", 2), ("REQUEST_BYTES_MAX", 400)])
async def test_at_a_bound_a_new_request_is_refused_and_no_pending_one_goes(
    client, store, bound, value
):
    client.bound(bound, value)
    assert client.states(*map(client.filing, "abc")) == ["pending", "pending", "full"]
    await approve(store, "a")
    assert client.states(client.filing("c")) == ["pending"]
    assert await listed(store) == ["b", "c"]


async def test_a_request_that_cannot_be_read_cannot_be_approved(client, store):
    client.call(*map(client.filing, ("fine", "torn", "newer", "overwritten")))
    raw, keys = client.stack.client, client.stack.keys
    raw.hset(keys("request", "torn"), "body", "{")
    raw.hset(keys("request", "newer"), mapping={"v": 2, "outcome": "approved"})
    raw.set(keys("request", "overwritten"), "approved")
    page = await questions_page(store)
    assert ([each.id for each in page.items], len(page.skipped)) == (["fine"], 2)
    for id in "torn", "newer":
        with pytest.raises(BadRecord):
            await approve(store, id)
    assert await approve(store, "overwritten") is await approve(store, "no such") is None
    checks = (["check", id, 1_000] for id in ("torn", "newer", "overwritten"))
    assert client.states(*checks) == ["pending", "pending", "missing"]
    assert client.states(client.filing("overwritten")) == ["pending"]


@pytest.mark.parametrize(
    "bad", [["check", "a:b", 1], ["check", "a", -1], ["file", "a", 1], ["approve", "a"], 7]
)
def test_a_malformed_call_changes_nothing(client, bad):
    with pytest.raises(redis.ResponseError, match="BADCHUNK"):
        client.call(client.filing("a"), bad)
    assert client.stack.client.keys(client.stack.keys("*")) == []
