"""Retries, deadlines and the rate limit on an injected clock, each both sync and async."""

import asyncio
import inspect
import math
import pickle
import random

import pytest

from agents_sdk import SessionAborted
from agents_sdk.guard import (
    Breaker,
    BreakerOpen,
    DeadlineExceeded,
    Failure,
    Guard,
    Outcome,
    Rate,
    Retry,
    TransientError,
    time_left,
)


async def test_backoff_doubles_up_to_its_cap_and_the_last_error_stands(clock, script, outcome_of):
    errors = [ConnectionError(n) for n in range(6)]
    guard = Guard("g", retry=Retry(6, base=1, cap=5), **clock.options)
    assert await outcome_of(guard, script(*errors)) == Outcome(
        None, errors[-1], Failure.TRANSIENT, 6
    )
    assert clock.sleeps == [1, 2, 4, 5, 5]


@pytest.mark.parametrize(("jitter", "least"), [("full", 0), ("equal", 4), ("none", 8)])
def test_jitter_spreads_over_its_share_of_the_backoff(clock, script, jitter, least):
    options = clock.options | {"random": random.Random(1).random}
    Guard("g", retry=Retry(300, 8, 8, jitter=jitter), **options).outcome(script(TransientError()))
    assert least <= min(clock.sleeps) < least + 0.2 and 7.8 < max(clock.sleeps) <= 8


def test_backoff_stays_at_its_cap_after_more_doublings_than_a_float_holds(clock, script):
    guard = Guard("g", total=1100, retry=Retry(math.inf, 1, 1), **clock.options)
    assert guard.outcome(script(TransientError())).attempts == 1100


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (ValueError(), Failure.INVALID),
        (FileNotFoundError(), Failure.PERMANENT),
        (KeyError(), Failure.DEFECT),
        (DeadlineExceeded(), Failure.OUT_OF_TIME),
    ],
)
async def test_only_transient_failures_are_retried_or_counted(
    clock, script, outcome_of, error, failure
):
    breaker = Breaker(1)
    guard = Guard("g", retry=Retry(), breaker=breaker, **clock.options)
    assert await outcome_of(guard, script(error)) == Outcome(None, error, failure, 1)
    assert breaker.state == "closed"


@pytest.mark.parametrize(
    "error",
    [
        asyncio.CancelledError(),
        SessionAborted("child", "operator"),
        ExceptionGroup("", [SessionAborted("child", "operator")]),
        GeneratorExit(),
    ],
)
async def test_an_abort_or_a_cancel_passes_through_even_the_value_form(script, outcome_of, error):
    function, breaker = script(error), Breaker(1)
    guard = Guard("g", timeout=60, retry=Retry(), breaker=breaker, classify=pytest.fail)
    with pytest.raises(type(error)) as raised:
        await outcome_of(guard, function)
    assert raised.value is error and len(function.calls) == 1 and breaker.state == "closed"


async def test_a_cancel_that_the_client_disguises_is_not_retried():
    calls = []

    @Guard("g", retry=Retry(base=0))
    async def client():
        calls.append(1)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise ConnectionError from None

    task = asyncio.create_task(client())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(ConnectionError):
        await task
    assert calls == [1]


def test_the_decorator_keeps_the_function_and_raises_the_error_with_its_cause(clock):
    guard = Guard("g", retry=Retry(2), **clock.options)

    @guard
    def fetch(function, *, name):
        """Fetches."""
        raise TransientError(function, name) from OSError("root")

    class Client:
        @guard
        async def ask(self):
            return self

    with pytest.raises(TransientError) as raised:
        fetch("f", name="n")
    assert raised.value.args == ("f", "n") and raised.value.__cause__.args == ("root",)
    assert (fetch.__name__, fetch.__doc__) == ("fetch", "Fetches.")
    assert inspect.iscoroutinefunction(Client.ask)
    assert asyncio.run((client := Client()).ask()) is client
    with pytest.raises(StopIteration):
        guard.call(next, iter(()))


async def test_no_sleep_is_begun_that_cannot_fit(clock, script, outcome_of):
    error = ConnectionError()
    guard = Guard("g", total=6, retry=Retry(9, base=1), **clock.options)
    outcome = await outcome_of(guard, script(error))
    assert clock.sleeps == [1, 2] and (outcome.failure, outcome.attempts) == ("out_of_time", 3)
    assert outcome.error.limit == "total" and outcome.error.__cause__ is error


@pytest.mark.parametrize(
    ("asked", "total", "sleeps", "failure"),
    [
        (20, None, [21], None),
        (20, 20.5, [20], None),
        (20, 20, [], "out_of_time"),
        (86_400, None, [], "transient"),
    ],
)
async def test_retry_after_beats_the_cap_but_not_the_deadline(
    clock, script, outcome_of, asked, total, sleeps, failure
):
    guard = Guard("g", total=total, retry=Retry(base=1, cap=2), **clock.options)
    outcome = await outcome_of(guard, script(TransientError(retry_after=asked), "ok"))
    assert (clock.sleeps, outcome.failure) == (sleeps, failure)


async def test_the_call_reads_the_nearer_of_timeout_and_total(clock, outcome_of):
    seen = []

    def call():
        seen.append(time_left())
        clock.now += 3
        raise TransientError

    await outcome_of(Guard("g", timeout=40, total=50, retry=Retry(3, 8), **clock.options), call)
    assert seen == [40, 39, 20] and time_left() == math.inf


async def test_a_call_never_passes_the_sessions_time_less_its_reserve(wd, script, outcome_of):
    async with wd.session(timeout=600):
        assert 400 < (await outcome_of(Guard("g", total=900, reserve=100), time_left)).value <= 500
        function = script("ok")
        outcome = await outcome_of(Guard("g", reserve=600), function)
    assert outcome.error.limit == "enclosing" and not function.calls


def test_an_inner_guard_is_bound_by_the_attempt_around_it_which_is_then_retried(clock, script):
    function = script(TransientError(), "ok")
    inner = Guard("inner", retry=Retry(base=30), **clock.options)(function)
    outcome = Guard("outer", timeout=20, retry=Retry(base=1), **clock.options).outcome(inner)
    assert (outcome.value, outcome.attempts, clock.sleeps) == ("ok", 2, [1])


async def test_a_task_that_the_call_leaves_behind_is_not_bound_by_its_deadline():
    async def later():
        return time_left()

    async def start():
        return [asyncio.create_task(later())]

    (task,) = await Guard("g", timeout=60).acall(start)
    assert await task == math.inf


async def test_side_effects_are_retried_only_with_a_key_that_stays_the_same(
    clock, script, outcome_of
):
    def meddle(error, args, kwargs):
        kwargs["idempotency_key"] = "another"

    guard = Guard("g", retry=Retry(before=meddle), side_effects=True, **clock.options)
    for keyless in {}, {"idempotency_key": None}, {"idempotency_key": ""}:
        assert (await outcome_of(guard, script(ConnectionError()), **keyless)).attempts == 1
    function = script(ConnectionError())
    await outcome_of(guard, function, idempotency_key="k")
    assert function.calls == [((), {"idempotency_key": "k"})] * 3


async def test_a_hook_shortens_a_context_that_was_too_long(clock, outcome_of):
    def shorten(error, args, kwargs):
        args[0] = args[0][2:]

    def ask(messages):
        if len(messages) > 2:
            raise ValueError("too long")
        return messages

    def too_long(error):
        return Failure.TRANSIENT if "too long" in str(error) else None

    guard = Guard("g", retry=Retry(before=shorten), classify=too_long, **clock.options)
    assert (await outcome_of(guard, ask, [1, 2, 3, 4, 5, 6])).value == [5, 6]
    assert (await outcome_of(guard, ask, None)).failure == "defect"


async def test_a_hook_that_hangs_falls_to_the_total(script):
    guard = Guard("g", total=0.3, retry=Retry(base=0, before=lambda *_: asyncio.Event().wait()))
    assert (await guard.aoutcome(script(TransientError()))).failure == "out_of_time"


async def test_the_bucket_allows_a_burst_then_paces_and_refills(clock, outcome_of):
    guard = Guard("g", rate=Rate(10, burst=3, clock=clock), **clock.options)
    for _ in range(2):
        clock.sleeps.clear()
        for _ in range(5):
            await outcome_of(guard, int)
        assert clock.sleeps == pytest.approx([0.1, 0.1])
        clock.now += 3600


async def test_each_attempt_takes_a_token_and_one_too_far_off_is_not_booked(
    clock, script, outcome_of
):
    guard = Guard("g", total=15, retry=Retry(base=0), rate=0.1, **clock.options)
    outcome = await outcome_of(guard, script(TransientError()))
    assert (outcome.failure, outcome.attempts) == ("out_of_time", 2)
    assert await outcome_of(guard, int)
    assert clock.sleeps == [10, 10]


async def test_cancelled_waiters_give_their_turns_back_without_crowding_the_rest(clock):
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        return asyncio.Event().wait()

    async def cancel(tasks):
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def queue(number):
        tasks = [asyncio.create_task(guard.acall(int)) for _ in range(number)]
        await asyncio.sleep(0)
        return tasks

    guard = Guard("g", rate=1, clock=clock, sleep=sleep)
    _, first, second = await queue(3)
    await cancel([first])
    await cancel([second, *await queue(1)])
    await cancel(await queue(1))
    assert waits == [1, 2, 3, 1]


def generator():
    yield


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Guard(""), "1 to 256 bytes"),
        (lambda: Guard(print), "@Guard('search')"),
        (lambda: Guard("g", timeout=0), "positive number"),
        (lambda: Guard("g", total="5s"), "total=30"),
        (lambda: Guard("g", reserve=-1), "0 or more"),
        (lambda: Guard("g", retry=3), "Retry(attempts=3)"),
        (lambda: Guard("g", breaker=Breaker), "Breaker(failures=5)"),
        (lambda: Guard("g", rate=0), "50 / 60"),
        (lambda: Guard("g", rate="10/s"), "attempts a second"),
        (lambda: Guard("g", cost={"dollars": 1}), "usd"),
        (lambda: Guard("g", cost={"usd": -1}), "from 0"),
        (lambda: Guard("g", sleep=1), "cannot be called"),
        (lambda: Guard("g", classify=asyncio.sleep), "plain function"),
        (lambda: Guard("g", retry=Retry(math.inf)), "Give the guard a total"),
        (lambda: Retry(0), "from 1 up"),
        (lambda: Retry(base=math.nan), "0 or more"),
        (lambda: Retry(base=60), "Raise cap"),
        (lambda: Retry(jitter=True), "'equal'"),
        (lambda: Breaker(cooldown=0), "more than 0"),
        (lambda: Breaker(probes=1.5), "whole number"),
        (lambda: Rate(1, burst=math.inf), "whole number"),
        (lambda: Guard("g")(generator), "reads the whole stream"),
        (lambda: Guard("g").call(asyncio.sleep, 0), "guard.acall"),
        (lambda: Guard("g", classify=lambda _: True).call(int, "x"), "Return a Failure"),
    ],
)
def test_a_bad_setting_is_refused_with_its_mend(make, words):
    with pytest.raises((TypeError, ValueError)) as raised:
        make()
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "error",
    [TransientError("a", retry_after=2), BreakerOpen("b", 3), DeadlineExceeded("c", "timeout")],
)
def test_errors_cross_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), vars(copy)) == (str(error), vars(error))


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_steps_timeout_inside_the_call_is_not_taken_for_the_guards_own(
    wd, clock, script, timeout
):
    def work():
        with s.step("short", timeout=20):
            Guard("inner", retry=Retry(base=30), **clock.options).call(script(TransientError()))

    breaker = Breaker(1)
    outer = Guard("outer", timeout=timeout, retry=Retry(), breaker=breaker, **clock.options)
    with wd.session() as s:
        outcome = outer.outcome(work)
    assert (outcome.failure, outcome.attempts, breaker.state) == ("out_of_time", 1, "closed")
    assert str(outcome.error).startswith("'inner' cannot fit")


async def test_retries_with_no_backoff_let_the_loop_run(script):
    function = script(TransientError())
    task = asyncio.create_task(Guard("g", retry=Retry(100, base=0)).acall(function))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and len(function.calls) == 1


def test_a_classifier_that_fails_keeps_the_calls_error(script):
    error = ConnectionError()
    with pytest.raises(AttributeError) as raised:
        Guard("g", classify=lambda error: error.status_code).call(script(error))
    assert raised.value.__context__ is error
