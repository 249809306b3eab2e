"""`ask` and `aask` in the test's own process, on a real Redis and a real checkpoint store."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agents_sdk import current_session
from agents_sdk._model.run import Holder, Options, Run
from agents_sdk.workflow import Answer, Superseded, aask, ask
from agents_sdk.workflow._approvals.request import DETAILS_CHARACTERS_MAX, Question, Request
from session_watchdog.store.questions import answer_question, question_pages, read_question
from support.waiting import PATIENCE, wait_for


@pytest.fixture
def wd(idle_stack):
    url = f"sqlite:///{idle_stack.folder}/checkpoints.db"
    return idle_stack.watchdog(checkpoints=url, interrupt=False)


def desks():
    return {each for each in threading.enumerate() if each.name.endswith("-requests")}


async def pending(store, count=1):
    async with asyncio.timeout(PATIENCE):
        while True:
            found = [each async for page in question_pages(store) for each in page.items]
            if len(found) >= count:
                return found
            await asyncio.sleep(0.02)


async def run(wd, question="Refund?", session="job", key="refund", **options):
    async with wd.session(session) as s:
        return await aask(s, key, question, **options)


async def answered(wd, store, approves=True, **options):
    task = asyncio.create_task(run(wd, **options))
    (question,) = await pending(store)
    await answer_question(store, question.id, approves=approves, by="ann", reason="why not")
    return await task


@pytest.mark.parametrize("approves", [True, False])
async def test_an_answer_is_returned_and_replayed_without_redis(wd, store, idle_stack, approves):
    answer = await answered(wd, store, approves, details={"a": 1, "b": 2}, timeout=math.inf)
    outcome = "approved" if approves else "denied"
    assert answer == Answer(outcome, answer.request_id, "ann", "why not")
    assert bool(answer) is approves
    idle_stack.client.delete(*idle_stack.client.keys(idle_stack.keys("request*")))
    assert await run(wd, details={"b": 2, "a": 1}) == answer


async def test_an_approval_serves_nothing_but_its_own_question(wd, store):
    details = {"usd": 40, "password": "one"}
    approval = await answered(wd, store, details=details)
    others = [
        {"details": {"usd": 41, "password": "one"}},
        {"details": {"usd": 40, "password": "two"}},
        {"details": None},
        {"details": details, "question": "Refund twice?"},
        {"details": details, "key": "again"},
        {"details": details, "session": "another"},
    ]
    answers = [await run(wd, timeout=0.05, **each) for each in others]
    assert await run(wd, details=details) == approval
    wd.checkpoints.forget("job")
    answers.append(await run(wd, details=details, timeout=0.05))
    assert {each.outcome for each in answers} == {"expired"}
    assert len({each.request_id for each in (approval, *answers)}) == len(answers) + 1


async def test_a_denial_can_be_forgotten_alone(wd, store):
    async with wd.session("job") as s:
        await s.aonce("refund", lambda: "a stage with the same key")
    assert not await answered(wd, store, approves=False, details={7: "a", "b": 2})
    assert wd.checkpoints.forget("job", "ask: refund") == 2
    assert [each.key for each in wd.checkpoints.list()] == ["refund"]
    assert await answered(wd, store, details={7: "a", "b": 2})


async def test_no_answer_is_no_approval_and_the_next_run_asks_anew(wd, store):
    began = asyncio.get_running_loop().time()
    first = await run(wd, timeout=0.5)
    assert asyncio.get_running_loop().time() - began >= 0.5
    assert (first.outcome, bool(first), first.by) == ("expired", False, None)
    async with asyncio.timeout(PATIENCE):
        while (await read_question(store, first.request_id)).state != "expired":
            await asyncio.sleep(0.02)
    late = await answer_question(store, first.request_id, approves=True, by="ann")
    assert not late.is_taken
    second = await answered(wd, store)
    assert second and second.request_id != first.request_id
    assert await run(wd) == second


async def test_a_cancelled_wait_leaves_its_request_for_the_next_run(wd, store):
    task = asyncio.create_task(run(wd))
    (question,) = await pending(store)
    task.cancel()
    await asyncio.wait([task])
    await answer_question(store, question.id, approves=True, by="ann")
    assert await run(wd) == Answer("approved", question.id, "ann")


async def test_of_two_runs_that_wait_only_the_newer_gets_the_approval(wd, store):
    older = asyncio.create_task(run(wd))
    (question,) = await pending(store)
    newer = asyncio.create_task(run(wd))
    async with asyncio.timeout(PATIENCE):
        while (await read_question(store, question.id)).run.id == question.run.id:
            await asyncio.sleep(0.02)
    await answer_question(store, question.id, approves=True, by="ann")
    assert await newer
    with pytest.raises(Superseded):
        await older


async def test_details_are_masked_in_the_agent_and_never_cut(wd, store, idle_stack):
    secret = "sk-" + "a1" * 12
    whole = {"diff": "+line\n" * 3_000, "rows": list(range(500)), "odd": "\x00é😀"}
    hidden = {"password": "hunter2", "headers": [["Authorization", "hunter2"]], "note": secret}
    answer = await answered(wd, store, question=f"Use {secret}?", details=whole | hidden)
    question = await read_question(store, answer.request_id)
    assert question.text == "Use [masked]?"
    assert question.details.items() >= whole.items()
    stored = repr(idle_stack.client.hgetall(idle_stack.keys("request", question.id))).encode()
    stored += b"".join(each.read_bytes() for each in idle_stack.folder.glob("checkpoints.db*"))
    assert b"hunter2" not in stored and secret.encode() not in stored


async def test_many_waits_share_one_thread_and_each_gets_its_own_answer(wd, store, idle_stack):
    def blocking(name):
        with wd.session(name) as s:
            return ask(s, "refund", "Refund?")

    before, loop = desks(), asyncio.get_running_loop()
    with ThreadPoolExecutor(3) as pool:
        waits = [loop.run_in_executor(pool, blocking, str(n)) for n in range(3)]
        waits += [asyncio.create_task(run(wd, session=str(n))) for n in range(3, 300)]
        ids = {each.id for each in await pending(store, 300)}
        (desk,) = desks() - before
        idle_stack.client.delete(*idle_stack.client.keys(idle_stack.keys("request*")))
        questions = await pending(store, 300)
        for each in questions:
            name = each.run.session_id
            await answer_question(store, each.id, approves=int(name) % 2 == 0, by=name)
        answers = await asyncio.gather(*waits)
    assert {each.id for each in questions} == ids
    assert [(bool(each), each.by) for each in answers] == [(n % 2 == 0, str(n)) for n in range(300)]
    await asyncio.to_thread(desk.join, PATIENCE)
    assert not desk.is_alive()


async def test_with_redis_away_the_time_still_runs_out_and_the_log_says_why(private_stack, caplog):
    private_stack.redis.kill()
    before = desks()
    url = f"sqlite:///{private_stack.folder}/checkpoints.db"
    with private_stack.watchdog(checkpoints=url, interrupt=False) as wd:
        assert (await run(wd, timeout=0.3)).outcome == "expired"
        wait_for(lambda: "Requests for a person cannot reach Redis" in caplog.text)
        # Once it is back, the desk has nothing left to tell it.
        private_stack.redis.start()
        wait_for(lambda: desks() <= before)


async def test_a_full_namespace_is_an_error_and_no_answer(wd, store, idle_stack, client):
    client.call(client.filing("a"))
    idle_stack.client.hset(idle_stack.keys.meta, "requestBytes", 128 << 20)
    with pytest.raises(RuntimeError, match="nobody was asked"):
        await run(wd)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"key": ""}, ValueError, "key"),
        ({"question": None}, TypeError, "question"),
        ({"question": "?" * 5_000}, ValueError, "4096"),
        ({"details": {"at": object()}}, TypeError, "not JSON serializable"),
        ({"details": {1: "a", "1": "b"}}, ValueError, "the same text"),
        ({"details": math.nan}, ValueError, "cannot be shown"),
        ({"details": "x" * DETAILS_CHARACTERS_MAX}, ValueError, "65536"),
        ({"details": nested(32)}, ValueError, "32 deep"),
        ({"details": nested(5_000)}, ValueError, "32 deep"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": math.nan}, ValueError, "timeout"),
    ],
)
async def test_bad_input_is_refused_before_anybody_is_asked(wd, idle_stack, options, error, words):
    with pytest.raises(error, match=words):
        await run(wd, **options)
    assert idle_stack.client.keys(idle_stack.keys("request*")) == []


async def test_it_refuses_to_block_a_loop_or_to_ask_outside_a_session(wd):
    with pytest.raises(RuntimeError, match="No session is open"):
        await aask(current_session(), "refund", "Refund?")
    with pytest.raises(TypeError, match="not a session"):
        await aask("job", "refund", "Refund?")
    async with wd.session("job") as s:
        with pytest.raises(RuntimeError, match="aask"):
            ask(s, "refund", "Refund?")


@pytest.mark.parametrize(
    ("heard_at", "waiter_is_first", "outcome"),
    [(9.999, False, "approved"), (9.999, True, "expired"), (10, False, "expired")],
)
def test_a_race_with_the_deadline_has_one_winner_and_redis_is_told(
    heard_at, waiter_is_first, outcome
):
    time = SimpleNamespace(now=0)
    run = Run(Holder(lambda: time.now, lambda: None), Options("job"))
    ticket = Request("a", run, Question.checked("refund", "Refund?", None), 10)
    closing = ticket.item(9.75)
    assert closing[:3] == ["file", "a", 0]
    if waiter_is_first:
        ticket.give_up()
    ticket.hear(closing, [b"approved", b"ann", b""], heard_at, 1)
    ticket.give_up()
    ticket.leave()
    assert ticket.answer.result().outcome == outcome
    assert ticket.is_wanted(10) is (outcome == "expired")
    assert ticket.item(10) == ["missed", "a", "1"]
