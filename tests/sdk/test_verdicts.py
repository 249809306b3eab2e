"""Each limit, judged by a real daemon."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import SessionAborted
from support.waiting import until


async def keep_touching(s):
    while True:
        s.touch()
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("limits", "block", "reason"),
    [
        ({"timeout": 0.3}, lambda s: s.step("work"), "session_timeout"),
        ({}, lambda s: s.step("work", timeout=0.3, idle=60), "step_timeout"),
        ({"idle": math.inf}, lambda s: s.waiting("work", timeout=0.3), "wait_timeout"),
    ],
)
async def test_progress_cannot_extend_a_timeout(stack, limits, block, reason):
    with pytest.raises(SessionAborted) as caught:
        async with stack.watchdog().session(**limits) as s, block(s):
            await keep_touching(s)
    assert (caught.value.reason, caught.value.step) == (reason, "work")
    assert (await stack.alerts.until("deadlock_detected"))["reason"] == reason


async def test_a_nearer_limit_takes_effect_and_a_named_touch_names_the_step(stack):
    with pytest.raises(SessionAborted) as caught:
        async with stack.watchdog().session(idle=0.5) as s:
            with s.waiting("long"):
                await until(lambda: any(each["status"] == "WAITING" for each in stack.records()))
            s.touch("planning")
            await asyncio.Event().wait()
    assert (caught.value.reason, caught.value.step) == ("no_progress", "planning")


async def test_a_job_that_queues_after_the_verdict_is_no_recovery(stack):
    with ThreadPoolExecutor(1) as pool:
        async with stack.watchdog().session(idle=0.2, observe=True):
            await stack.alerts.until("deadlock_detected")
            await asyncio.gather(
                *(asyncio.wrap_future(pool.submit(time.sleep, 0.2)) for _ in "abc")
            )
            await asyncio.to_thread(stack.watched_for, 0.2)
            assert stack.alerts.types() == ["deadlock_detected"]


async def test_a_childs_progress_keeps_its_parent_alive(stack):
    wd = stack.watchdog()
    async with wd.session("parent", idle=0.5), wd.session("child", idle=60):
        await asyncio.to_thread(stack.watched_for, 1.2)
    assert stack.alerts.events == []


async def test_a_slow_step_is_warned_of_once_and_not_aborted(stack):
    heard = []
    async with stack.watchdog().session(warn_after=0.2) as s:
        s.on_warning(heard.append)
        with s.step("quick"):
            pass
        with s.step("slow"):
            event = await stack.alerts.until("stall_warning")
            await asyncio.to_thread(stack.watched_for, 0.5)
    assert (event["reason"], event["stagnantStep"], event["incidentId"]) == (
        "slow_step",
        "slow",
        None,
    )
    assert [(each.reason, each.step) for each in heard] == [("slow_step", "slow")]
    assert stack.alerts.types() == ["stall_warning"]


def test_an_observed_stall_recovers_and_the_next_is_a_new_incident(stack):
    done = threading.Event()
    with stack.watchdog(observe=True).session(idle=0.3) as s:
        first = stack.alerts.wait("deadlock_detected")["incidentId"]
        stack.snapshot(incidentId=first)
        s.touch()
        stack.alerts.wait("session_recovered", incidentId=first)
        while len(stack.alerts.of("deadlock_detected")) < 2:
            done.wait(0.01)
        second = stack.alerts.of("deadlock_detected")[1]["incidentId"]
    stack.alerts.wait("session_ended", incidentId=second)
    assert first != second
    assert stack.alerts.types(incidentId=first) == ["deadlock_detected", "session_recovered"]


async def test_two_runs_of_one_session_id_are_both_watched(stack):
    wd = stack.watchdog()

    async def hang():
        async with wd.session("same", idle=0.2):
            await asyncio.Event().wait()

    results = await asyncio.gather(hang(), hang(), return_exceptions=True)
    assert len({each.incident_id for each in results}) == 2


@pytest.mark.parametrize("text", ["a/b#+ {x}:y", "../../etc", "票\0\n\x1b[31m\uffff🙂", "é" * 128])
async def test_any_text_is_an_id_a_step_and_a_label(stack, text):
    with pytest.raises(SessionAborted) as caught:
        wd = stack.watchdog(service=text)
        async with wd.session(text, idle=0.1, labels={"k": text}) as s, s.step(text):
            await asyncio.Event().wait()
    event = await stack.alerts.until("snapshot_exported")
    assert caught.value.step == text
    assert [event[name] for name in ("sessionId", "service", "stagnantStep")] == [text] * 3
    assert event["labels"] == {"k": text}
    assert all(topic.count("/") == 4 for topic in stack.alerts.topics)
    assert [path.name for path in stack.snapshot_dir.iterdir()] == [
        f"snapshot-{event['incidentId']}.json"
    ]
