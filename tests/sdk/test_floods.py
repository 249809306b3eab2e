"""Many aborts at once: each has its own true snapshot, and what is put off still gets done."""

import asyncio
import gc
import json
import os
import weakref
from functools import partial

import pytest

from agents_sdk import SessionAborted
from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX
from agents_sdk._keeper.obeying import snapshots
from agents_sdk._util.loop_calls import call_on
from support.waiting import PATIENCE, until, wait_for

COUNT = 2 * CHUNK_ITEMS_MAX


async def at_the_model():
    await asyncio.Event().wait()


async def at_a_tool():
    await asyncio.sleep(600)


async def in_a_task():
    await asyncio.create_task(at_a_tool())


def command(session, id):
    cause = {"reason": "operator", "summary": "Asked for by a test."}
    number = session.run_id.partition("-")[2]
    fields = {"id": id, "incident": id, "run": number, "cause": cause}
    return json.dumps(fields | {"action": "abort", "snapshot": True}).encode()


def abort_once_parked(wd, session):
    text = command(session, f"i{session._run.number}")
    asyncio.get_running_loop().call_soon(wd._runner._post, "commands", [text])


async def met(wd, *sessions):
    leases, numbers = wd._runner._keeper.reviews.by_number, [each._run.number for each in sessions]
    await until(lambda: all(each in leases for each in numbers), "the keeper to meet them")


def write_only_after_close(wd, monkeypatch):
    obeyer, holder = wd._runner._keeper._obeyer, wd._runner.holder
    write = obeyer.write_snapshots
    monkeypatch.setattr(obeyer, "write_snapshots", lambda: holder.closed and write())


async def test_each_has_its_own_snapshot_and_outcome_and_a_neighbour_goes_on(wd, operator):
    places, sessions = [at_the_model, at_a_tool, in_a_task], {}

    async def stall(number):
        with pytest.raises(SessionAborted) as caught:
            async with wd.session(f"s{number}") as sessions[number]:
                sessions[number].note(number=number)
                with sessions[number].step(f"step {number}"):
                    try:
                        await places[number % 3]()
                    finally:
                        sessions[number].note(number="after the abort")
        return caught.value.incident_id

    stalls = asyncio.gather(*map(stall, range(COUNT)))
    await asyncio.sleep(0)
    async with wd.session("neighbour") as neighbour:
        await met(wd, neighbour, *sessions.values())
        wd._runner._post("commands", [command(s, f"i{n}") for n, s in sessions.items()])
        assert await stalls == [f"i{number}" for number in range(COUNT)]

    key = operator.keys("snapshots")
    wait_for(lambda: operator.client.hlen(key) == len(operator.reports("aborted")) == COUNT)
    for id, text in operator.client.hgetall(key).items():
        number, snapshot = int(id[1:]), json.loads(text)
        assert (snapshot["sessionId"], snapshot["notes"]) == (f"s{number}", {"number": number})
        assert [each["name"] for each in snapshot["openSteps"]] == [f"step {number}"]
        assert snapshot["stuckAt"].endswith("at_a_tool" if number % 3 else "at_the_model")
        assert len(snapshot["tasks"]) == (2 if number % 3 == 2 else 1)
        line = "await asyncio.sleep(600)" if number % 3 else "await asyncio.Event().wait()"
        assert snapshot["tasks"][0]["frames"][-2]["code"] == line


async def test_a_flood_of_repeats_and_rubbish_ends_too(wd, operator):
    with pytest.raises(SessionAborted):
        async with wd.session() as session:
            await met(wd, session)
            texts = [command(session, "i1")] * COUNT + [b"\xff", b"[]"]
            wd._runner._post("commands", texts)
            await at_the_model()
    assert operator.wait("snapshot", incident="i1") and operator.wait("aborted", incident="i1")
    assert not wd._runner._keeper._commands.is_flood


async def test_a_snapshot_that_is_yet_unwritten_is_sent_by_close(wd, operator, monkeypatch):
    write_only_after_close(wd, monkeypatch)
    monkeypatch.setenv("FLOOD_TOKEN", secret := "qz81-Hk27-pw04")
    with pytest.raises(SessionAborted):
        async with wd.session() as session:
            await met(wd, session)
            asyncio.current_task().set_name(f"holds {secret}")
            abort_once_parked(wd, session)
            try:
                await at_the_model()
            finally:
                del os.environ["FLOOD_TOKEN"]
    assert not operator.client.exists(operator.keys("snapshots"))
    await asyncio.to_thread(wd.close)
    (task,) = json.loads(operator.client.hget(operator.keys("snapshots"), "i1"))["tasks"]
    assert (task["name"], task["frames"][-2]["function"]) == ("holds [masked]", "at_the_model")


@pytest.mark.parametrize("has_time", [True, False])
def test_unwritten_snapshots_do_not_hold_up_the_last_beat(wd, operator, monkeypatch, has_time):
    runner, body = wd._runner, snapshots.snapshot_body
    runs = operator.keys("runs", runner.holder.id)

    def slow_body(taken):
        wait_for(lambda: not operator.client.exists(runs), "the last beat")
        return body(taken)

    write_only_after_close(wd, monkeypatch)
    monkeypatch.setattr(snapshots, "snapshot_body", slow_body)
    monkeypatch.setattr("agents_sdk._keeper.runner.FLUSH_SECONDS_MAX", PATIENCE)
    monkeypatch.setattr("agents_sdk._keeper.beating.pipeline._KEEPING_UP_SECONDS", 600)
    if not has_time:
        monkeypatch.setattr("agents_sdk._keeper.runner._LAST_WORD_SECONDS", 2 * PATIENCE)
    with wd.session() as session:
        wait_for(lambda: operator.client.exists(runs) and runner._pipeline.line)
        id = operator.send(session.run_id, "snapshot")
        wait_for(lambda: runner._keeper.incidents.snapshots)
        wd.close()
    (report,) = operator.reports("snapshot", incident=id)
    assert has_time == ("error" not in report)
    assert has_time or "process ended" in report["error"]


async def test_work_that_a_lone_tasks_clean_up_starts_is_stopped_too(make_watchdog):
    wd = make_watchdog(abort_grace=1)
    with pytest.raises(SessionAborted):
        async with wd.session() as session:
            await met(wd, session)
            abort_once_parked(wd, session)
            try:
                await at_the_model()
            finally:
                child = await asyncio.create_subprocess_exec("sleep", "600")
                await child.wait()
    assert await child.wait() < 0


async def test_an_aborted_session_is_freed_without_the_collector(wd):
    async def stall():
        try:
            async with wd.session() as session:
                await met(wd, session)
                abort_once_parked(wd, session)
                await at_the_model()
        except SessionAborted:
            return weakref.ref(session._run)

    gc.disable()
    try:
        # One that the keeper retires in the middle of its exit is left to the collector.
        runs = [await asyncio.create_task(stall()) for _ in range(3)]
        assert await until(lambda: None in [each() for each in runs])
    finally:
        gc.enable()


async def test_a_call_that_fails_does_not_drop_the_rest_of_its_batch():
    loop, errors, done = asyncio.get_running_loop(), [], asyncio.Event()
    loop.set_exception_handler(lambda _, context: errors.append(context["exception"]))
    for call in (partial(int, "x"), done.set):
        call_on(loop, call)
    await done.wait()
    assert list(map(type, errors)) == [ValueError]


def test_a_closed_loop_refuses_calls_and_keeps_none():
    loop, kept = asyncio.new_event_loop(), asyncio.Event()
    call_on(loop, kept.set)
    loop.close()
    kept = weakref.ref(kept)
    assert kept() is None
    with pytest.raises(RuntimeError):
        call_on(loop, print)
