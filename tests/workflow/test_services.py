"""Whose stages a program finds, when it has a service and when it has only its own name."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from agents_sdk import Watchdog
from agents_sdk.workflow import CheckpointError, Checkpoints, Superseded, current_stage
from workflow.stages import never, states

SAMPLE = Path(__file__).with_name("samples") / "first_release.sql"


@pytest.fixture
def program(shared_redis, namespace, url, monkeypatch):
    opened = []

    def start(path, service=None):
        monkeypatch.setattr(sys, "argv", [path])
        wd = Watchdog(shared_redis.url, namespace=namespace, service=service, checkpoints=url)
        opened.append(wd)
        return wd

    yield start
    for wd in opened:
        wd.close()


@pytest.fixture
def first_release(url, namespace, request):
    script = SAMPLE.read_text().replace("'default'", f"'{namespace}'")
    if url.startswith("sqlite"):
        (path := Path(url.removeprefix("sqlite:///"))).parent.mkdir()
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        with request.getfixturevalue("postgres").connect(url) as connection:
            connection.execute(script)


def charge(wd, id, fn=never):
    with wd.session(id) as s:
        return s.once("charge", fn)


def test_a_program_finds_its_stages_however_it_is_named_or_started(program, caplog):
    assert charge(program("charge.py"), "order", lambda: 1) == 1
    assert charge(program("/srv/charge.py"), "order") == 1 and not caplog.messages
    for path in "bill.py", "shop/__main__.py", "-c", "/usr/bin/uvicorn":
        assert charge(program(path), "order") == 1
    assert len(caplog.messages) == 4 and "program 'charge'. If 'bill'" in caplog.messages[0]
    assert charge(program("bill.py", service="charge"), "order") == 1


def test_a_service_that_is_given_shares_nothing(program):
    assert charge(program("a.py", service="mail"), "one", lambda: "mail") == "mail"
    assert charge(program("a.py"), "one", lambda: "a") == "a"
    assert charge(program("a.py", service="shop"), "one", lambda: "shop") == "shop"
    renamed = program("b.py")
    assert charge(renamed, "one") == "a"
    assert [each.service for each in renamed.checkpoints.list()] == ["a"]


def test_a_renamed_program_supersedes_lists_and_forgets_its_earlier_runs(program):
    with program("a.py").session("order") as old:
        old.once("charge", lambda: 1)
        renamed = program("b.py")
        assert charge(renamed, "order") == 1
        with pytest.raises(Superseded, match="A newer run"):
            old.once("ship", never)
    assert renamed.checkpoints.prune(1e-6) == 0
    assert states(renamed) == states(renamed, "order") == {"charge": True}
    assert renamed.checkpoints.forget("order") == 1
    assert charge(renamed, "order", lambda: 2) == 2


def test_programs_that_come_to_a_new_session_at_once_store_it_once(program, url, namespace):
    def work(wd):
        for id in "abcde":
            with suppress(Superseded):
                charge(wd, id, lambda: 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [program(f"{name}.py") for name in "wxyz"]))
    with Checkpoints(url, namespace=namespace) as store:
        assert sorted(each.session_id for each in store.list()) == list("abcde")


@pytest.mark.usefixtures("first_release")
def test_what_the_first_release_stored_is_found(program):
    same, renamed = program("charge.py"), program("bill.py")
    assert [charge(same, id) for id in ("order-1", "order-2")] == [
        "charge: order-1",
        "charge: order-2",
    ]
    with renamed.session("order-1") as s:
        assert s.once("charge", never) == "charge: order-1"
        key, attempt = s.once(
            "ship", lambda: [current_stage().idempotency_key, current_stage().attempt]
        )
        assert f"'order-1','ship','{key}'" in SAMPLE.read_text() and attempt == 2
    with pytest.raises(CheckpointError, match=r"^The programs 'charge', 'mail' have each"):
        charge(renamed, "order-2")

    mail = program("any.py", service="mail")
    assert charge(mail, "order-2") == "mail: order-2"
    assert charge(mail, "order-1", lambda: "new") == "new"
    # Now the store knows that `mail` is no program's name.
    assert charge(renamed, "order-2") == "charge: order-2"
    assert charge(renamed, "letter-1", lambda: "new") == "new"
    assert charge(mail, "letter-1") == "mail: letter-1"
