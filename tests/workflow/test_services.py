"""Whose stages a program finds, when it has a service and when it has only its own name."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from agents_sdk import Budget, Watchdog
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


SCRIPT = """# {}
def charge(wd, result):
    with wd.session("order", budget=Budget(usd=1)) as s:
        return s.once("charge", lambda: result)
def forget(wd):
    return wd.checkpoints.forget("order")
def listed(wd, *id):
    return [each.service for each in wd.checkpoints.list(*id)]
"""


@pytest.fixture
def script(program, tmp_path):
    """Starts the file of that name, and first writes it if it is given a text of its own."""

    def start(name, text=None, through=None):
        path = tmp_path / name
        if text:
            path.write_text(SCRIPT.format(text))
        wd, code = program(through or str(path)), {"Budget": Budget}
        exec(compile(path.read_text(), path, "exec"), code)
        calls = {each: partial(code[each], wd) for each in ("charge", "forget", "listed")}
        return SimpleNamespace(prune=wd.checkpoints.prune, **calls)

    return start


def test_unrelated_programs_neither_skip_nor_erase_each_others_stages(script):
    billing, shipping, cleanup = (script(f"{each}.py", each) for each in ("bill", "ship", "clean"))
    assert billing.charge("invoice") == "invoice"
    assert cleanup.listed() == cleanup.listed("order") == []
    assert cleanup.forget() == cleanup.prune(1e-6) == 0
    assert shipping.charge("parcel") == "parcel"
    assert shipping.listed() == ["ship"] and shipping.forget() == 1
    assert billing.charge("again") == "invoice"


def test_a_file_is_known_by_its_path_its_content_or_its_absence(script, tmp_path):
    assert script("a.py", "first").charge(1) == 1
    assert script("a.py", "edited", through="/usr/bin/uvicorn").charge(2) == 1
    assert script("copy.py", "edited").charge(3) == 1
    (tmp_path / "a.py").unlink()
    (tmp_path / "copy.py").unlink()
    assert script("b.py", "renamed and edited").charge(4) == 1
    # The session is now known as that file's.
    assert script("other.py", "other").charge(5) == 5
    assert script("b.py").listed() == ["a"] and script("b.py").forget() == 1
    assert script("other.py").charge(6) == 5


def test_programs_that_are_renamed_together_each_find_their_own(script, tmp_path):
    for name in "ab":
        assert script(f"{name}.py", name).charge(name) == name
    for name in "ab":
        (tmp_path / f"{name}.py").rename(tmp_path / f"new_{name}.py")
    assert [script(f"new_{name}.py").charge("again") for name in "ab"] == ["a", "b"]


@pytest.mark.usefixtures("first_release")
def test_another_name_forgets_a_session_of_the_first_release_only_once_it_has_resumed_it(program):
    renamed = program("bill.py")
    assert renamed.checkpoints.forget("order-1") == 0
    assert charge(renamed, "order-1") == "charge: order-1"
    assert renamed.checkpoints.forget("order-1") == 2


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
    with pytest.raises(CheckpointError, match=r"^The programs 'charge', 'mail' have each"):
        charge(renamed, "order-2")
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

    mail = program("any.py", service="mail")
    assert charge(mail, "order-2") == "mail: order-2"
    assert charge(mail, "order-1", lambda: "new") == "new"
    # Now the store knows that `mail` is no program's name.
    assert charge(renamed, "order-2") == "charge: order-2"
    assert charge(renamed, "letter-1", lambda: "new") == "new"
    assert charge(mail, "letter-1") == "mail: letter-1"
