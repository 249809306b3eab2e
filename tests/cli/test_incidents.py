"""`incidents` and `show`."""

import json
import shutil

import click

from support.servers import free_port
from support.waiting import wait_for

DEAD_PRODUCER = """
    async def produce():
        raise ConnectionError("the feed went away")  # dies

    async def consume(queue):
        await queue.get()  # hangs

    async def main():
        try:
            async with Watchdog(service="support").session("ticket-42", idle=0.5) as s:
                s.note(customer=7)
                with s.step("plan"):
                    pass
                with s.step("read_feed"):
                    producer = asyncio.create_task(produce())
                    await consume(asyncio.Queue())
        except SessionAborted:
            pass

    asyncio.run(main())
"""


def test_sessions_parked_on_one_line_read_as_one_problem(stack, read_json):
    agent = stack.agent("""
        wd = Watchdog(service="support")

        async def parked(name):
            try:
                async with wd.session(name, idle=0.3):
                    await asyncio.Event().wait()  # the pool
            except SessionAborted:
                pass

        async def watched():
            async with wd.session("watched", idle=0.3, observe=True):
                await asyncio.Event().wait()  # elsewhere

        async def main():
            await asyncio.gather(watched(), *(parked(f"job-{n}") for n in range(260)))

        asyncio.run(main())
    """)
    wait_for(lambda: len(stack.alerts.of("session_aborted")) == 260)
    exported = stack.alerts.wait("snapshot_exported", sessionId="watched")
    pool, elsewhere = agent.place("# the pool", "parked"), agent.place("# elsewhere", "watched")

    lines = stack.cli("incidents").stdout.splitlines()
    assert [line for line in lines if line.startswith("agent.py")] == [
        f"{elsewhere}  1 incident: 1 open",
        f"{pool}  260 incidents: 260 aborted",
    ]
    assert len(lines) < 15
    assert stack.cli("incidents", "--all").stdout.count("job-") == 260

    found = read_json(stack, "incidents")
    verdicts = [each["incidentId"] for each in stack.alerts.of("deadlock_detected")]
    assert [each["incidentId"] for each in found] == verdicts[::-1]
    assert sum(each["outcome"] == "session_aborted" for each in found) == 260
    (still,) = read_json(stack, "incidents", "--open", "--reason", "no_progress")
    assert (still["state"], still["outcome"], still["stuckAt"]) == ("open", None, elsewhere)
    assert still["snapshotPath"] == exported["snapshotPath"]

    firsts = [id[0] for id in verdicts]
    ambiguous = stack.cli("show", max(firsts, key=firsts.count))
    assert ambiguous.returncode == 1 and "ids start with" in ambiguous.stderr

    stack.client.hset(stack.keys("incident", verdicts[0]), "base", "[")
    done = stack.cli("incidents", "--json")
    assert len(json.loads(done.stdout)) == 260
    assert f"Skipped the record of incident {verdicts[0]}" in done.stderr


def test_show_puts_the_cause_first(stack, read_json, on_terminal):
    agent = stack.agent(DEAD_PRODUCER)
    id = stack.alerts.wait("session_aborted")["incidentId"]
    snapshot = stack.snapshot()

    shown = stack.cli("show", id[:6]).stdout
    assert shown.startswith(f"Incident {id}  no_progress  aborted\n")
    top = "\n".join(shown.splitlines()[:16])
    assert f"Stuck at {agent.place('# hangs', 'consume')}\n    await queue.get()" in top
    assert "died of ConnectionError: the feed went away" in top
    for part in ("read_feed", "plan", "customer: 7", "deadlock_detected", "session_aborted"):
        assert part in shown
    assert str(agent.path) in stack.cli("show", id, "--all").stdout

    narrow = on_terminal(stack, 60, "show", id)
    assert "\x1b[" in narrow and "\x1b" not in shown
    assert max(map(len, click.unstyle(narrow).splitlines())) <= 60

    document = read_json(stack, "show", id)
    assert (document["incident"]["incidentId"], document["snapshot"]) == (id, snapshot)
    types = [each["type"] for each in document["timeline"]]
    assert types[0] == "deadlock_detected"
    assert sorted(types[1:]) == ["session_aborted", "snapshot_exported"]


def test_show_makes_do_with_what_is_left(stack):
    stack.agent(DEAD_PRODUCER)
    id = stack.alerts.wait("session_aborted")["incidentId"]
    stack.snapshot()

    stack.client.hset(stack.keys("snapshots"), id, "torn")
    from_file = stack.cli("show", id)
    assert "await queue.get()" in from_file.stdout and "Timeline" in from_file.stdout
    assert "Skipped the snapshot in Redis" in from_file.stderr

    no_redis = stack.cli("show", id[:8], "--redis", f"redis://127.0.0.1:{free_port()}")
    assert no_redis.returncode == 0 and "await queue.get()" in no_redis.stdout
    assert "Only the snapshot's file can be shown" in no_redis.stderr

    shutil.rmtree(stack.snapshot_dir)
    bare = stack.cli("show", id)
    assert bare.returncode == 0 and "no longer in Redis" in bare.stdout
    assert "\nStuck at agent.py" in bare.stdout


def test_show_refuses_an_id_that_names_nothing(idle_stack):
    for id, words in (("abc123", "There is no incident"), ("../*", "letters and digits")):
        done = idle_stack.cli("show", id)
        assert (done.returncode, done.stdout) == (1, "")
        assert words in done.stderr and repr(id) in done.stderr
