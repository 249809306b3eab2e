"""Where the store is, how it fails, and how it is kept tidy."""

import asyncio
import json
import sqlite3
import sys
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import pytest
from click.testing import CliRunner

from agents_sdk.workflow import CheckpointError, Checkpoints, Superseded
from session_watchdog.cli import main
from session_watchdog.config.settings import state_folder
from support.postgres import PASSWORD
from support.servers import free_port
from support.waiting import wait_for
from workflow.stages import interrupt, never, states


def test_nothing_is_imported_or_written_before_the_first_stage(idle_stack):
    agent = idle_stack.agent("""
        with Watchdog(service="shop").session("order") as s:
            drivers = {"sqlite3", "psycopg", "platformdirs"} & set(sys.modules)
            say("open", drivers=list(drivers), wrote=os.path.exists(os.environ["XDG_STATE_HOME"]))
            s.once("charge", lambda: 1)
    """)
    agent.finish()
    assert agent.said("open", drivers=[], wrote=False)
    assert "charge" in idle_stack.cli("checkpoints", "list").stdout


def test_the_default_is_a_private_file_in_the_state_folder(make_watchdog, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in "", str(tmp_path / "elsewhere"):
        monkeypatch.setenv("XDG_STATE_HOME", folder)
        with make_watchdog().session("order") as s:
            s.once("charge", lambda: 1)
        assert (state_folder() / "checkpoints.db").stat().st_mode & 0o777 == 0o600


def test_a_relative_path_is_fixed_at_the_start_and_the_argument_beats_the_variable(
    monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SESSION_WATCHDOG_CHECKPOINTS_URL", "sqlite:///variable.db")
    stores = Checkpoints(), Checkpoints("sqlite:///argument.db")
    monkeypatch.chdir("/")
    assert [each.location for each in stores] == [
        f"{tmp_path}/{name}.db" for name in ("variable", "argument")
    ]
    assert (stores[0].list(), stores[0].forget("a"), stores[0].prune(1)) == ([], 0, 0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    ["", "a.db", "sqlite://a.db", "sqlite:///", "sqlite:///:memory:", "mysql://a:hunter2@h/d",
     "postgresql://a:hunter2@x@h/d", "postgresql://a:hunter2/x@h/d", "host=h password=hunter2"],
)  # fmt: skip
def test_a_bad_url_is_refused_at_once_and_not_repeated(make_watchdog, url):
    with pytest.raises(ValueError, match="checkpoints URL") as raised:
        make_watchdog(checkpoints=url)
    assert "hunter2" not in str(raised.value)


def refusal(wd):
    with wd.session("order") as s, pytest.raises(CheckpointError) as raised:
        s.once("charge", never)
    assert "Stage 'charge' was not started" in str(raised.value)
    return "".join(traceback.format_exception(raised.value.with_traceback(None)))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("postgresql://agent:hunter2@127.0.0.1:{closed}/db", "Connection refused"),
        ("postgresql://agent:hunter2@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://127.0.0.1:{port}/postgres?user=agent&password=hunter2", "authentication"),
        ("postgresql://agent:hunter2%zz@127.0.0.1:{port}/postgres", "does not accept the URL"),
        ("postgresql://agent:{password}@127.0.0.1:{port}/missing", '"missing" does not exist'),
    ],
)
def test_a_server_that_cannot_be_used_is_named_without_its_password(
    make_watchdog, postgres, template, cause
):
    url = template.format(closed=free_port(), port=postgres.port, password=PASSWORD)
    said = refusal(make_watchdog(checkpoints=url))
    assert "at postgresql://127.0.0.1:" in said and cause in said
    assert "hunter2" not in said and PASSWORD not in said


def test_a_file_that_is_no_store_is_left_as_it_is(make_watchdog, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("notes " * 100)
    assert "not a database" in refusal(make_watchdog(checkpoints=f"sqlite:///{notes}"))
    assert str(notes) in refusal(make_watchdog(checkpoints=f"sqlite:///{notes}/a.db"))
    assert notes.read_text() == "notes " * 100


def test_a_missing_driver_names_the_extra(make_watchdog, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "agents_sdk.workflow._checkpoints.postgres", raising=False)
    wd = make_watchdog(checkpoints=f"postgresql://127.0.0.1:{free_port()}/db")
    assert "session-watchdog[postgres]" in refusal(wd)


def connect(wd, url, request):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(wd.checkpoints.location, isolation_level=None))
    return request.getfixturevalue("postgres").connect(url)


def test_a_newer_schema_is_refused(on_each, url, request):
    with on_each.session("order") as s:
        s.once("charge", lambda: 1)
    with connect(on_each, url, request) as connection:
        connection.execute("UPDATE session_watchdog_schema SET version = 2")
    assert "schema has version 2" in refusal(on_each)


async def test_a_stuck_store_is_an_error_and_never_blocks_the_loop(
    on_each, url, request, monkeypatch
):
    async with on_each.session("order") as s:
        await s.aonce("reserve", lambda: 1)
        with connect(on_each, url, request) as locker:
            locker.execute("BEGIN")
            locker.execute("UPDATE session_watchdog_sessions SET used_at = used_at")
            with monkeypatch.context() as patch:
                patch.setattr("agents_sdk.workflow._checkpoints.store.SILENCE_SECONDS_MAX", 0.1)
                with pytest.raises(CheckpointError, match="has not answered"):
                    await s.aonce("charge", never)
            # Only this loop can lift the lock.
            asyncio.get_running_loop().call_later(0.1, locker.execute, "COMMIT")
            assert await s.aonce("charge", lambda: 2) == 2


@pytest.mark.parametrize("late", ["begin", "result", "erase"])
def test_a_write_that_was_given_up_on_cannot_undo_the_next_call(wd, monkeypatch, late):
    held, serve = [], wd.checkpoints._store._serve
    prompt = iter(range(2 if late == "result" else 1))

    def stall(work, outcome):
        if next(prompt, None) is None:
            held.append(work)
            outcome.set_exception(TimeoutError())
        else:
            serve(work, outcome)

    with wd.session("order") as s:
        if late == "erase":
            interrupt(s, "charge")
        with monkeypatch.context() as patch, pytest.raises(CheckpointError):
            patch.setattr(wd.checkpoints._store, "_serve", stall)
            s.once("charge", lambda: "late", compensate=lambda: None)
        interrupt(s, "charge")
        before = wd.checkpoints.list()
        serve(*held, arrived := Future())
        assert (arrived.exception(), wd.checkpoints.list()) == (None, before)


def test_a_server_that_goes_away_amid_a_stage_is_an_error_and_is_used_again_later(
    make_watchdog, postgres, postgres_url
):
    wd = make_watchdog(checkpoints=postgres_url)
    with wd.session("order") as s:
        s.once("reserve", lambda: 1)
        try:
            with pytest.raises(CheckpointError, match="'charge' ran, but may not be stored"):
                s.once("charge", postgres.kill)
        finally:
            postgres.start()
        assert states(wd) == {"reserve": True, "charge": False}
        # The kept connection dies, unnoticed until the result is due.
        assert s.once("charge", lambda: postgres.kill() or bool(postgres.start())) is True


def test_many_may_come_to_an_empty_store_at_once(make_watchdog, url):
    def work(wd):
        with wd.session() as s:
            return s.once("stage", lambda: 1)

    with ThreadPoolExecutor(6) as pool:
        watchdogs = [make_watchdog(checkpoints=url) for _ in range(3)]
        assert list(pool.map(work, watchdogs * 2)) == [1] * 6


def test_stages_are_listed_forgotten_and_pruned(on_each, url, request, monkeypatch):
    store = on_each.checkpoints
    for id in "abcde":
        with on_each.session(id) as s:
            s.once("charge", lambda: 1)
            interrupt(s, "ship")
    assert [(each.session_id, each.key, each.done) for each in store.list(limit=3)] == [
        ("d", "ship", False),
        ("e", "charge", True),
        ("e", "ship", False),
    ]
    assert (store.forget("a", "charge"), store.forget("a", "charge")) == (1, 0)
    assert (states(on_each, "a"), store.forget("b"), store.forget("b")) == ({"ship": False}, 2, 0)

    with connect(on_each, url, request) as connection:
        connection.execute("UPDATE session_watchdog_sessions SET used_at = used_at - 7200")
    with on_each.session("e") as s:
        s.once("charge", never)
    monkeypatch.setattr("agents_sdk.workflow._checkpoints.checkpoints.PRUNE_BATCH", 2)
    with Checkpoints(url, namespace="another") as another:
        assert another.prune(1) == 0
    assert (store.prune(float("inf")), store.prune(9000), store.prune(3600)) == (0, 0, 3)
    assert {each.session_id for each in store.list()} == {"e"}


def test_a_run_whose_checkpoints_are_forgotten_under_it_does_nothing_twice(wd):
    with wd.session("order") as s:
        s.once("charge", lambda: 1)
        wd.checkpoints.forget("order")
        with pytest.raises(Superseded, match="were removed"):
            s.once("charge", never)


def test_closing_leaves_no_connection(make_watchdog, postgres, postgres_url, namespace):
    with make_watchdog(checkpoints=f"{postgres_url}&application_name={namespace}") as wd:
        wd.checkpoints.list()
    with postgres.connect() as connection:
        query = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
        wait_for(lambda: not connection.execute(query, [namespace]).fetchall())


def test_the_command_lists_forgets_and_prunes(on_each, make_watchdog, url, namespace):
    def run(*arguments, status=0):
        flags = "--checkpoints", url, "--namespace", namespace
        result = CliRunner().invoke(main, ["checkpoints", *arguments, *flags])
        assert result.exit_code == status and PASSWORD not in result.output, result.output
        return result.output

    assert run("list").startswith("No checkpoints for namespace")
    for wd in on_each, make_watchdog(service="mail", checkpoints=url):
        with wd.session("order") as s:
            s.once("charge", lambda: 1)
            interrupt(s, "\x1b[31m[red]")

    assert [line.split()[:5] for line in run("list", "--service", "shop").splitlines()] == [
        ["SERVICE", "SESSION", "STAGE", "STATE", "ATTEMPTS"],
        ["shop", "order", "charge", "done", "1"],
        ["shop", "order", "\\x1b[31m[red]", "unfinished", "1"],
    ]
    first, *rest = json.loads(run("list", "order", "--json"))
    assert first.items() >= {"service": "shop", "sessionId": "order", "done": True}.items()
    assert len(rest) == 3 and first["updatedAt"].endswith("Z")
    both = json.loads(run("list", "--json", "--service", "mail", "--service", "shop"))
    assert both == [first, *rest]
    assert "only the latest 3" in run("list", "--limit", "3")

    assert "'mail', 'shop' each have a session 'order'" in run("forget", "order", status=1)
    assert run("forget", "order", "charge", "--service", "mail").startswith("Forgot 1 stage ")
    assert "has no checkpoints" in run("forget", "nobody", status=1)
    assert run("prune", "--older-than", "30d").startswith("Pruned 0 sessions")
    assert run("prune", "--older-than", "0.000001").startswith("Pruned 2 sessions")
    assert json.loads(run("list", "--json")) == []
