"""A session that ends before the keeper has met it retires itself."""

import contextvars
import gc
import math
import random
import sys
import weakref

import pytest

from agents_sdk import Budget, current_session
from agents_sdk._model.run import Holder, Options, Run
from support.waiting import wait_for


@pytest.fixture
def unmet(wd, monkeypatch):
    monkeypatch.setattr(wd._holder(), "meet_new_runs", lambda: None)
    gc.disable()
    yield wd
    gc.enable()


def test_it_is_freed_without_the_collector_and_redis_hears_of_its_end(unmet, operator):
    with unmet.session("short") as s, s.step("tool"):
        s.note(a=1)
        run = weakref.ref(s._run)
    del s
    assert run() is None
    wait_for(lambda: operator.client.zscore(operator.keys("ended"), "short") is not None)


def test_what_outlives_it_does_nothing(unmet):
    with unmet.session("short") as s:
        s.spend(tokens=5)
        context = contextvars.copy_context()

    def go_on():
        with s.step("late"), s.waiting("late"), s.shield():
            s.touch("late"), s.spend(tokens=1), s.record("tool"), s.note(a=1)
        assert (current_session().id, s.remaining(), s.budget.tokens) == (None, math.inf, 5)
        with unmet.session("next") as after:
            assert after._run.parent is None

    context.run(go_on)
    assert not unmet._holder().runs


def test_either_the_keeper_or_the_exit_gets_a_run():
    holder = Holder(lambda: 0.0, lambda: None)
    met, short = Run(holder, Options("met")), Run(holder, Options("short"))
    for run in met, short:
        run.open(None), run.register(), run.close()
    assert short.retire_if_unmet()
    holder.meet_new_runs()
    assert not met.retire_if_unmet()
    assert (list(holder.urgent), list(holder.ended)) == ([met], ["short"])
    assert list(holder.runs.values()) == [met]


def test_every_end_is_told_while_the_keeper_races_the_exits(wd, operator):
    ids, interval = {f"job-{number}".encode() for number in range(2_000)}, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for id in ids:
            with wd.session(id.decode()):
                wd._holder().wake()
    finally:
        sys.setswitchinterval(interval)
    wait_for(lambda: set(operator.client.zrange(operator.keys("ended"), 0, -1)) == ids)
    assert not wd._holder().runs


def test_made_up_ids_differ_whatever_the_host_seeds(wd, monkeypatch):
    monkeypatch.setattr("time.monotonic_ns", lambda: 0)
    state, ids = random.getstate(), set()
    for _ in range(100):
        random.seed(1)
        ids.add(wd.session().id)
    random.setstate(state)
    assert len(ids) == 100
    assert {len(each) for each in ids} == {16}


def test_a_child_that_outlives_it_can_keep_stages(unmet):
    with unmet.session("short", budget=Budget(tokens=100)):
        context, child = contextvars.copy_context(), unmet.session("child")
        context.run(child.__enter__)
    try:
        assert context.run(child.once, "stage", lambda: 1) == 1
    finally:
        context.run(child.__exit__, None, None, None)
