"""What a snapshot holds, what it leaves out, and how it is cut to size."""

import asyncio
import dataclasses
import json
import subprocess
import threading

import pytest

from agents_sdk import current_session
from agents_sdk.wire import SNAPSHOT_BYTES_MAX
from support.outcomes import functions_in


async def leaf():
    await asyncio.Event().wait()


async def generator():
    yield await leaf()


async def through_generator():
    async for _ in generator():
        pass


async def through_anext():
    await anext(generator(), None)


class Awaitable:
    def __await__(self):
        return leaf().__await__()


async def through_awaitable():
    await Awaitable()


async def through_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(leaf())


async def through_wait():
    await asyncio.wait([asyncio.create_task(leaf())])


async def beside_a_background_task():
    async def heartbeat():
        await asyncio.sleep(600)

    task = asyncio.create_task(heartbeat())
    try:
        await asyncio.wait_for(leaf(), 600)
    finally:
        task.cancel()


async def snapshot_of(wd, operator, body):
    sessions = []

    async def work():
        async with wd.session("s") as s:
            sessions.append(s)
            await body()

    task = asyncio.create_task(work())
    for _ in range(5):
        await asyncio.sleep(0)
    try:
        return await asyncio.to_thread(operator.snapshot, sessions[0])
    finally:
        task.cancel()


@pytest.mark.parametrize(
    "body",
    [
        leaf,
        through_generator,
        through_anext,
        through_awaitable,
        through_task_group,
        through_wait,
        beside_a_background_task,
        lambda: asyncio.gather(leaf()),
        lambda: asyncio.shield(leaf()),
    ],
)
async def test_the_innermost_line_of_the_users_code_is_found(wd, operator, body):
    snapshot = await snapshot_of(wd, operator, body)
    assert snapshot["stuckAt"] == f"test_snapshot.py:{leaf.__code__.co_firstlineno + 1} in leaf"
    stuck = snapshot["tasks"][0]
    assert stuck["stuck"] and functions_in(stuck)[-2:] == ["leaf", "Event.wait"]
    assert [frame["user"] for frame in stuck["frames"][-2:]] == [True, False]


async def test_a_neighbours_tasks_are_left_out(wd, operator):
    neighbour = asyncio.create_task(through_generator())
    assert len((await snapshot_of(wd, operator, leaf))["tasks"]) == 1
    neighbour.cancel()


def test_steps_children_and_notes_are_there_and_locals_are_not(wd, operator):
    a_local = "-".join(["held", "in", "a", "variable"])
    child = subprocess.Popen(["sh", "-c", "read line", "--password", "hunter2"], stdin=-1)
    with child, wd.session("s", labels={"team": "a"}) as s:
        for number in range(70):
            with s.step(f"done-{number}"):
                pass
        s.note(order={"id": 7, "items": ("a", 1.5)})
        with s.step("outer", timeout=90), s.waiting("inner", on="other"):
            snapshot = operator.snapshot(s)
    assert (snapshot["schemaVersion"], snapshot["sessionId"], snapshot["cuts"]) == (1, "s", {})
    assert [each["name"] for each in snapshot["recentSteps"]] == [f"done-{n}" for n in range(6, 70)]
    assert [
        (each["name"], each["kind"], each["depth"], each["timeoutMs"], each["on"])
        for each in snapshot["openSteps"]
    ] == [("outer", "step", 0, 90_000, None), ("inner", "wait", 1, 3_600_000, "other")]
    assert snapshot["notes"] == {"order": {"id": 7, "items": ["a", 1.5]}}
    (listed,) = [each for each in snapshot["children"] if each["pid"] == child.pid]
    assert listed["command"] == "sh -c read line --password [masked]"
    assert a_local not in json.dumps(snapshot)


def test_notes_take_anything_and_are_copied_at_once(wd, operator):
    @dataclasses.dataclass
    class Login:
        user: str
        password: str

    class Broken:
        def __str__(self):
            raise RuntimeError

    circular, changing = [], ["before"]
    circular.append(circular)
    with wd.session() as s:
        s.note(login=Login("ann", "hunter2"), broken=Broken(), circular=circular, changing=changing)
        s.note(self=float("nan"), huge=10**5000, surrogate="\ud800", raw=b"\xff", long="x" * 10**6)
        s.note(headers=[("Authorization", "abc")], argv=["--token", "abc", "--fast"], tokens=512)
        changing[0] = "after"
        notes = operator.snapshot(s)["notes"]
    assert notes["login"] == {"user": "ann", "password": "[masked]"}
    assert notes["broken"] == "[unreadable Broken: RuntimeError]"
    assert "[cut: too deep]" in str(notes["circular"])
    assert (notes["changing"], notes["self"], notes["tokens"]) == (["before"], "nan", 512)
    assert notes["long"].endswith("…[cut from 1000000 characters]")
    assert notes["headers"] == [["Authorization", "[masked]"]]
    assert notes["argv"] == ["--token", "[masked]", "--fast"]


def test_a_secret_in_a_step_name_or_label_never_reaches_redis(wd, operator):
    secret = "-".join(["sk", "a1" * 12])
    with wd.session(labels={"key": secret}) as s, s.step(f"GET https://u:{secret}@api/?x=1"):
        snapshot = operator.snapshot_text(s).decode()
        holder = s.run_id.partition("-")[0]
        stored = str(operator.client.hgetall(operator.keys("runs", holder)))
    assert "[masked]" in stored
    assert secret not in snapshot + stored + str(operator.reports())


async def test_a_huge_session_is_cut_to_size_and_keeps_its_stuck_line(wd, operator):
    async def deep(levels):
        await (deep(levels - 1) if levels else asyncio.sleep(600))

    async def body():
        current_session().note(**{f"note{n}": ["票" * 4000] * 20 for n in range(200)}, small=1)
        tasks = [asyncio.create_task(deep(300)) for _ in range(1200)]
        try:
            await leaf()
        finally:
            for task in tasks:
                task.cancel()

    snapshot = await snapshot_of(wd, operator, body)
    text = json.dumps(snapshot, ensure_ascii=False, separators=(",", ":"))
    assert len(text.encode()) <= SNAPSHOT_BYTES_MAX
    assert snapshot["stuckAt"].endswith("in leaf")
    assert len(snapshot["tasks"]) + snapshot["cuts"]["tasks"] == 1201
    assert snapshot["cuts"]["notes"] > 0
    for task in snapshot["tasks"][1:]:
        assert sum(frame.get("cut", 1) for frame in task["frames"]) == 302


def test_only_the_sessions_own_threads_are_shown(wd, operator):
    done = threading.Event()
    threading.Thread(target=done.wait, name="bystander").start()
    with wd.session() as s:
        names = [each["name"] for each in operator.snapshot(s)["threads"]]
    done.set()
    assert names == [threading.current_thread().name]
