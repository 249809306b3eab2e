import re

import click

from agents_sdk.wire.address import RedisAddress
from session_watchdog.cli import main
from session_watchdog.store.client import Namespace, close_client, make_client
from session_watchdog.store.pages import PAGE_MAX
from session_watchdog.store.sessions import sessions_page
from support.waiting import wait_for


def test_it_lists_each_live_run_with_its_status(stack, read_json):
    agent = stack.agent("""
        wd = Watchdog(service="support")

        async def session(name, enter, **options):
            async with wd.session(name, **options) as s:
                with enter(s):
                    await asyncio.Event().wait()

        async def main():
            from contextlib import nullcontext
            await asyncio.gather(
                session("idle", nullcontext),
                session("busy", lambda s: s.step("call_model"), labels={"team": "a"}),
                session("waiting", lambda s: s.waiting("approval")),
                session("blocked", lambda s: s.step("read"), idle=0.2, observe=True),
                session("parent", lambda s: wd.session("child")),
            )

        asyncio.run(main())
    """)
    verdict = stack.alerts.wait("deadlock_detected")
    stack.wait_for_step("call_model")
    stack.wait_for_step("approval")

    runs = {each["sessionId"]: each for each in read_json(stack, "ps")}
    assert {name: run["status"] for name, run in runs.items()} == {
        "idle": "IDLE",
        "busy": "BUSY",
        "waiting": "WAITING",
        "blocked": "BLOCKED",
        "parent": "BUSY",
        "child": "IDLE",
    }
    blocked, busy, child = runs["blocked"], runs["busy"], runs["child"]
    for field in ("runId", "service", "host", "pid", "incidentId", "stuckAt"):
        assert blocked[field] == verdict[field]
    assert blocked["ageMs"] >= 200
    assert (busy["step"], busy["labels"], busy["pid"]) == ("call_model", {"team": "a"}, agent.pid)
    assert (child["parentSessionId"], child["parentRunId"]) == ("parent", runs["parent"]["runId"])

    table = stack.cli("ps")
    assert table.stderr == ""
    assert table.stdout.splitlines()[1].split()[:3] == ["blocked", "BLOCKED", "read"]
    assert "team=a" in table.stdout


def test_the_runs_of_a_silent_process_are_blocked(stack, read_json, file_runs):
    file_runs(stack, [{"id": "job", "status": "BUSY", "openedAt": 5_000}], lease_ms=1_500)
    verdict = stack.alerts.wait("deadlock_detected", reason="process_silent")
    stack.daemon.terminate()  # Or it would go on to give the process up for lost.
    (run,) = read_json(stack, "ps")
    assert (run["status"], run["silent"]) == ("BLOCKED", True)
    assert run["incidentId"] == verdict["incidentId"]
    assert run["ageMs"] >= 1_500


def test_filters_combine(idle_stack, read_json, file_runs):
    file_runs(
        idle_stack,
        [
            {"id": "a", "status": "BUSY", "labels": {"team": "x=y"}},
            {"id": "a", "status": "WAITING", "labels": {"team": "z"}},
            {"id": "ab", "status": "BUSY"},
        ],
    )

    def runs(*filters):
        return [each["runId"] for each in read_json(idle_stack, "ps", *filters)]

    assert runs("--session", "a") == ["other-1", "other-2"]
    assert runs("--status", "busy", "--label", "team=x=y", "--service", "other") == ["other-1"]
    assert runs("--service", "support") == []
    assert len(runs("--service", "other", "--service", "support")) == 3
    assert len(runs("--session", "a", "--session", "ab", "--session", "a")) == 3
    assert runs("--label", "team=x=y", "--label", "team=z") == ["other-1", "other-2"]
    assert runs("--label", "team=z", "--label", "tier=1") == []


def test_no_filter_of_any_command_drops_a_repeated_value():
    def commands(group):
        for name in group.list_commands(None):
            command = group.get_command(None, name)
            yield from commands(command) if isinstance(command, click.Group) else [command]

    filters = [
        (command.name, option.name, option.multiple)
        for command in commands(main)
        for option in command.params
        if re.match("Only (this|those (of|with))", getattr(option, "help", None) or "")
    ]
    assert len(filters) >= 20 and [each for each in filters if not each[2]] == []


def test_with_no_daemon_it_says_so_apart_from_the_json(idle_stack):
    done = idle_stack.cli("ps", "--json")
    assert (done.returncode, done.stdout) == (0, "[]\n")
    assert "No daemon is watching" in done.stderr


def test_a_daemon_that_was_killed_is_not_taken_for_watching(stack):
    stack.daemon.kill()
    assert "No daemon is watching" in stack.cli("ps").stderr


def test_only_a_terminal_is_capped_and_it_says_so(idle_stack, read_json, file_runs, on_terminal):
    records = [
        {"id": f"s{n}", "status": "BUSY", "step": "a long step " * 9, "labels": {"k": "v" * 50}}
        for n in range(1_000)
    ]
    file_runs(idle_stack, [*records, {"id": "the-last", "status": "BLOCKED"}])
    assert len({each["runId"] for each in read_json(idle_stack, "ps")}) == 1_001
    assert len(idle_stack.cli("ps").stdout.splitlines()) == 1_002

    lines = click.unstyle(on_terminal(idle_stack, 80, "ps")).splitlines()
    assert lines[1].startswith("the-last  BLOCKED")
    assert lines[-2] == "1,001 live: 1 BLOCKED, 1,000 BUSY"
    assert "first 200" in lines[-1]
    assert max(map(len, lines)) <= 80


def test_corrupt_records_are_reported_and_skipped(idle_stack, file_runs):
    client, keys = idle_stack.client, idle_stack.keys
    file_runs(idle_stack, [{"id": "fine"}, {"id": "torn"}, {"id": "odd", "labels": 3}])
    for holder in ("newer", "broken"):
        file_runs(idle_stack, [{"id": holder}], holder)
    client.hset(keys("runs", "other"), "2", b"{\xff")
    client.hset(keys("holder", "newer"), "v", 99)
    client.set(keys("runs", "broken"), "not a hash")
    client.zadd(keys("sessions"), {b"\x1b[2J": 0})

    done = idle_stack.cli("ps")
    assert done.returncode == 0
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["SESSION", "fine"]
    for name in ("other-2", "other-3", "newer-1", "broken-1", r"\x1b[2J"):
        assert f"Skipped the record of run {name}" in done.stderr
    assert "protocol version 99" in done.stderr


def test_the_victim_of_an_observed_wait_cycle_is_blocked(stack, read_json):
    stack.agent("""
        wd = Watchdog(observe=True)

        async def ask(name, other):
            async with wd.session(name) as s:
                with s.waiting("reply", on=other):
                    await asyncio.Event().wait()

        async def main():
            await asyncio.gather(ask("a", "b"), ask("b", "a"))

        asyncio.run(main())
    """)
    verdict = stack.alerts.wait("deadlock_detected", reason="wait_cycle")
    blocked = wait_for(lambda: read_json(stack, "ps", "--status", "BLOCKED"))
    assert [each["runId"] for each in blocked] == [verdict["runId"]]

    shown = stack.cli("show", verdict["incidentId"]).stdout.splitlines()
    *edges, remark = verdict["summary"].splitlines()
    assert len(edges) >= 2 and "would have been aborted" in remark
    assert shown[1 : 1 + len(edges)] == [f"  {edge}" for edge in edges]


async def test_a_page_is_bounded_and_its_cursor_outlives_its_last_run(idle_stack, file_runs):
    file_runs(idle_stack, [{"id": f"s{n:04}"} for n in range(PAGE_MAX + 10)])
    file_runs(idle_stack, [{"id": "wide", "step": "x" * 400_000}] * 8, holder="wide")
    client = make_client(RedisAddress.parse(idle_stack.redis.url))
    namespace = Namespace(client, idle_stack.namespace)
    try:
        first = await sessions_page(namespace, b"s")
        idle_stack.client.zrem(idle_stack.keys("sessions"), first.cursor)
        second = await sessions_page(namespace, b"s", first.cursor)
        wide = await sessions_page(namespace, b"wide")
    finally:
        await close_client(client)
    assert (len(first.items), len(second.items), second.cursor) == (PAGE_MAX, 10, None)
    assert second.items[0].run.session_id == f"s{PAGE_MAX:04}"
    assert len(wide.items) == 3 and wide.cursor is not None
