"""Real events, statuses and snapshots against the published schemas and the docs."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from session_watchdog.daemon.relay.backlog import Message
from session_watchdog.subscriber.position import Position
from support.schemas import published, strict
from support.stack import COMMAND
from support.waiting import wait_for

DOCS = Path(__file__).parents[2] / "docs/reference/events.md"

HANGS = """
    import subprocess
    from contextlib import suppress
    from agents_sdk import StepStalled
    wd = Watchdog(service="support", abort_grace=0.3)
    tasks = []

    async def fail():
        raise KeyError("producer")

    async def deep(levels):
        await (deep(levels - 1) if levels else asyncio.Event().wait())

    async def crowded():
        async with wd.session("async", idle=1, warn_after=0.1, labels={"team": "a"}) as s:
            s.own(subprocess.Popen(["sleep", "600"]))
            s.note(customer={"id": 7})
            tasks.extend(asyncio.create_task(fail()) for _ in range(2))
            tasks.extend(asyncio.create_task(deep(0)) for _ in range(1_050))
            with s.step("plan"):
                pass
            with s.step("call_model"):
                await deep(300)

    def stubborn():
        with wd.session("thread", idle=0.2):
            import queue
            queue.SimpleQueue().get()

    def saved():
        with wd.session("saved", recover=1) as s, suppress(StepStalled), s.step("x", idle=0.2):
            threading.Event().wait()

    def observed(name, recovers):
        with wd.session(name, idle=0.2, observe=True) as s:
            go_on.wait()
            while recovers:
                s.touch()
                time.sleep(0.02)

    def ask(name, other):
        try:
            with wd.session(name) as s, s.waiting("reply", on=other):
                while True:
                    time.sleep(0.02)
        except SessionAborted:
            pass

    go_on = threading.Event()
    jobs = [(stubborn,), (observed, "recovers", True), (observed, "ends", False)]
    for work, *arguments in [*jobs, (saved,), (ask, "a", "b"), (ask, "b", "a")]:
        threading.Thread(target=work, args=arguments, daemon=True).start()

    async def main():
        try:
            await crowded()
        except SessionAborted:
            await asyncio.to_thread(input)  # The loop's end would cancel the strays.

    asyncio.run(main())
    go_on.set()
    input()
"""


def test_real_events_statuses_and_snapshots_hold_only_what_the_schemas_list(private_stack):
    stack, alerts = private_stack, private_stack.alerts
    stack.start_daemon()
    agent = stack.agent(HANGS)
    names = "async", "thread", "recovers", "ends"
    crowded, thread, *rest = [stack.snapshot(sessionId=name) for name in names]
    snapshots = [crowded, thread, *rest, stack.snapshot(reason="wait_cycle")]
    assert crowded["cuts"] and crowded["deadTasks"] and crowded["recentSteps"]
    assert crowded["children"] or not Path("/proc").exists()
    assert any("cut" in frame for task in crowded["tasks"] for frame in task["frames"])
    assert thread["threads"]
    for snapshot in snapshots:
        strict("snapshot").validate(snapshot)

    assert alerts.wait("session_aborted", sessionId="async")["strayTasks"]
    agent.tell()
    assert alerts.wait("abort_failed", sessionId="thread")["leakedThreads"]
    stack.cli("silence", "add", "--service", "support", "--for", "2s")
    alerts.wait("silence_ended", sessionId="thread")
    alerts.wait("session_recovered")
    alerts.wait("step_recovered")
    alerts.wait("session_ended")
    stack.snapshot_dir.rename(stack.folder / "moved")
    stack.snapshot_dir.write_text("A file is in the folder's way.")
    stack.agent("""
        with Watchdog().session("unwritten", idle=0.1, observe=True):
            input()
    """)
    alerts.wait("snapshot_failed", sessionId="unwritten")
    stack.agent("""
        from agents_sdk.workflow import ask
        with Watchdog().session("asks") as s:
            ask(s, "refund", "Refund?")
            ask(s, "ship", "Ship?", timeout=0.5)
            input()
    """)
    stack.cli("deny", alerts.wait("input_needed")["requestId"], "--by", "ann")
    alerts.wait("input_expired")
    doomed = stack.agent("""
        with Watchdog(lease=0.2).session("killed") as s, s.step("download"):
            input()
    """)
    stack.wait_for_step("download")
    doomed.kill()
    alerts.wait("session_lost")
    deployed = stack.agent("""
        with Watchdog().session("stopped") as s, s.step("upload"):
            input()
    """)
    stack.wait_for_step("upload")
    deployed.terminate()
    alerts.wait("session_stopped")
    stack.redis.kill()
    wait_for(lambda: alerts.state == "degraded")
    stack.redis.start()
    alerts.wait("history_lost")
    stack.daemon.kill()
    wait_for(lambda: alerts.state == "offline")

    events = list(alerts.events)
    assert {e["type"] for e in events} == set(published("event")["properties"]["type"]["examples"])
    for event in events:
        strict("event").validate(event)
        message = Message(event["seq"], "topic", json.dumps(event).encode())
        message.cut()
        strict("event").validate(json.loads(message.payload))
    for status in alerts.statuses:
        strict("status").validate(status)

    for name, real in ("event", events[0]), ("status", alerts.statuses[0]), ("snapshot", thread):
        for later in real | {"added": 1}, real | {"reason": "added"}:
            Draft202012Validator(published(name)).validate(later)
            assert not strict(name).is_valid(later)


def test_a_subscribers_own_notices_are_valid_events():
    position = Position(since=5)
    position.restart("epoch")
    position.give_up_to("epoch", 3)
    assert [each["missed"] for each in position.ready] == [None, 3]
    for notice in position.ready:
        strict("event").validate(notice)


@pytest.mark.parametrize("name", ["event", "status", "snapshot"])
def test_each_schema_is_sound_and_linked(name):
    Draft202012Validator.check_schema(published(name))
    link = f"../../watchdog/session_watchdog/schemas/{name}.schema.json"
    assert f"({link})" in DOCS.read_text() and (DOCS.parent / link).is_file()


@pytest.mark.parametrize("name", ["event", "status"])
def test_the_docs_name_every_field_and_value(name):
    fields, text = published(name)["properties"], DOCS.read_text()
    words = [*fields, *(value for each in fields.values() for value in each.get("examples", ()))]
    assert [word for word in words if f"`{word}`" not in text] == []


def test_a_snapshot_taken_from_outside_fits_the_same_schema(stack):
    stack.agent("time.sleep(600)", under=[*COMMAND, "run", "--idle", "1", "--"])
    snapshot = stack.snapshot()
    assert snapshot["takenBy"] == "supervisor"
    strict("snapshot").validate(snapshot)
