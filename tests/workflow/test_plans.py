import asyncio
import pickle

import pytest

from agents_sdk import SessionAborted, current_session
from agents_sdk.workflow import Plan, PlanFailed, Superseded, VerificationFailed, current_stage
from support.waiting import until, wait_for
from workflow.stages import fail, never, states


@pytest.fixture(params=["threads", "tasks"])
def run(request, wd):
    """Runs a plan in a session, either way."""

    async def in_tasks(plan, session):
        async with session:
            return await plan.arun()

    def run(plan, id="order", **options):
        run.session = wd.session(id, **options)
        if run.is_async:
            return asyncio.run(in_tasks(plan, run.session))
        with run.session:
            return plan.run()

    run.is_async = request.param == "tasks"
    run.wait_for = until if run.is_async else wait_for
    return run


def test_each_stage_is_a_child_session_that_gets_the_results_before_it(run):
    def facts():
        child = current_session()._run
        where = [
            child.options.id,
            child.parent.options.id,
            child.diagnostics.phase,
            child.options.labels,
        ]
        return [*where, child.options.idle, current_stage().inputs]

    plan = Plan()
    plan.add("ship", facts, after=["charge", "pack"])
    plan.add("charge", lambda: (1,), after="reserve")
    plan.add("pack", lambda: 2, after="reserve")
    plan.add("reserve", lambda: 3)
    inputs = {"charge": [1], "pack": 2}
    ship = ["order/ship", "order", "DISPATCHING", {"team": "a"}, 77, inputs]
    assert run(plan, idle=77, labels={"team": "a"}) == {"ship": ship, **inputs, "reserve": 3}
    assert run(Plan()) == {}


def test_stages_run_together_up_to_the_limit(run):
    began, widths, plan = [], [], Plan(limit=3)

    def stage():
        began.append(current_stage().key)
        widths.append(len(run.session._run.children()))
        # Each waits until three have begun together.
        wanted = (began.index(current_stage().key) // 3 + 1) * 3
        return run.wait_for(lambda: len(began) >= wanted)

    for number in range(9):
        plan.add(str(number), stage)
    assert list(run(plan).values()) == [True] * 9
    assert max(widths) == 3


@pytest.mark.parametrize(
    ("after", "message"),
    [("pack", "a cycle.*'ship' before"), ("ship", "a cycle"), ("pakc", "after 'pakc', which")],
)
def test_a_cycle_or_an_unknown_dependency_is_refused_before_anything_runs(run, after, message):
    plan = Plan()
    plan.add("free", never)
    plan.add("ship", never, after=after)
    plan.add("pack", never, after="ship")
    with pytest.raises(ValueError, match=message):
        run(plan)


def test_bad_plans_are_refused():
    plan = Plan()
    plan.add("ship", never)
    with pytest.raises(ValueError, match="already"):
        plan.add("ship", never)
    with pytest.raises(TypeError, match="not text"):
        plan.add("pack", never, after=[never])
    with pytest.raises(RuntimeError, match="No session is open"):
        plan.run()
    for limit in 0, 1.5, 1001, float("inf"):
        with pytest.raises(ValueError, match="limit="):
            Plan(limit=limit)


def test_a_failure_stops_its_dependents_and_a_rerun_does_only_what_is_missing(run):
    ran, is_mended = [], False

    def stage():
        ran.append(key := current_stage().key)
        return fail() if key == "charge" and not is_mended else key

    plan = Plan(limit=1)
    plan.add("charge", stage)
    plan.add("label", stage, verify=lambda _: is_mended)
    plan.add("ship", stage, after="charge")
    plan.add("tell", stage, after=["ship", "pack"])
    plan.add("reserve", stage)
    plan.add("pack", stage, after="reserve")
    with pytest.raises(PlanFailed, match="'charge' failed with ConnectionError") as raised:
        run(plan)
    failed = pickle.loads(pickle.dumps(raised.value))
    errors = {key: type(error) for key, error in failed.errors.items()}
    assert errors == {"charge": ConnectionError, "label": VerificationFailed}
    assert (failed.skipped, list(failed.results)) == (["ship", "tell"], ["reserve", "pack"])

    ran, is_mended = [], True
    assert len(run(plan)) == 6
    assert sorted(ran) == ["charge", "label", "ship", "tell"]


def test_a_hung_stage_is_aborted_alone(run, operator):
    def hang():
        operator.abort(current_session())
        return run.wait_for(bool)

    plan = Plan()
    plan.add("hang", hang)
    plan.add("after it", never, after="hang")
    plan.add("beside it", lambda: 1)
    with pytest.raises(PlanFailed) as raised:
        run(plan)
    assert raised.value.errors["hang"].session_id == "order/hang"
    assert raised.value.results == {"beside it": 1}


def test_an_abort_of_the_session_stops_every_stage_and_starts_no_more(run, wd, operator):
    plan = Plan(limit=2)

    def hang():
        if current_stage().key == "b":
            operator.abort(run.session)
        return run.wait_for(bool)

    plan.add("a", hang)
    plan.add("b", hang)
    plan.add("c", never)
    with pytest.raises(SessionAborted) as raised:
        run(plan)
    assert raised.value.session_id == "order"
    operator.wait("aborted")
    assert states(wd).items() <= {"a": False, "b": False}.items()


async def test_a_cancel_leaves_no_stage_running(wd):
    plan = Plan()
    plan.add("hang", asyncio.Event().wait)
    async with wd.session("order") as s:
        task = asyncio.create_task(plan.arun())
        await until(lambda: states(wd))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert s._run.children() == []


def test_what_a_stage_stores_inside_it_is_its_own_and_is_forgotten_with_it(run, wd):
    def stage():
        key, session = current_stage().key, current_session()
        return (session.aonce if run.is_async else session.once)("inner", lambda: key)

    plan, long_id = Plan(), "é" * 128
    plan.add("a", stage)
    plan.add("b", stage)
    assert run(plan, long_id) == {"a": "a", "b": "b"}
    assert wd.checkpoints.forget(long_id, "a") == 2
    assert states(wd, long_id) == {"b": True, "b > inner": True}


def test_a_compensation_takes_along_what_was_stored_inside_the_stage(on_each):
    def run(plan):
        with on_each.session("order"):
            plan.run()

    world = []

    def stage():
        key, attempt = current_stage().key, current_stage().attempt
        current_session().once("hold", lambda: world.append(key))
        return fail() if attempt == 1 else None

    plan = Plan(limit=1)
    plan.add("é_", stage, compensate=lambda: world.remove("é_"))
    plan.add("é_2", stage)
    with pytest.raises(PlanFailed):
        run(plan)
    run(plan)
    assert world == ["é_2", "é_"]


def test_a_stage_that_changes_its_inputs_changes_no_result(run):
    plan = Plan(limit=1)
    plan.add("items", lambda: [1, 2])
    for key in "ab":
        plan.add(key, lambda: current_stage().inputs["items"].pop(), after="items")
    assert run(plan) == run(plan) == {"items": [1, 2], "a": 2, "b": 2}


def test_a_superseded_plan_stops(run, wd):
    def overtaken():
        with wd.session("order", parent=False) as newer:
            newer.once("other", lambda: 1)

    plan = Plan(limit=1)
    plan.add("first", overtaken)
    plan.add("second", never)
    with pytest.raises(Superseded):
        run(plan)
