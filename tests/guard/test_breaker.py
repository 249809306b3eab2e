import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk.guard import Breaker, BreakerOpen, Guard, Retry, TransientError
from support.waiting import PATIENCE, wait_for


def fail():
    raise TransientError


def cooled(clock, probes):
    breaker = Breaker(1, 30, probes, clock=clock)
    guard = Guard("g", breaker=breaker)
    guard.outcome(fail)
    clock.now += 30
    assert breaker.state == "half_open"
    return guard, breaker


def test_it_opens_on_failures_in_a_row_and_says_when_to_come_back(clock, script):
    breaker = Breaker(3, cooldown=30, clock=clock)
    guard = Guard("g", breaker=breaker)
    for function in fail, fail, int, fail, script(ValueError()), fail:
        guard.outcome(function)
    assert breaker.state == "closed"
    guard.outcome(fail)
    clock.now += 29
    with pytest.raises(BreakerOpen, match="for another 1 s") as raised:
        Guard("sharing", breaker=breaker).call(pytest.fail)
    assert (raised.value.retry_after, breaker.state) == (1, "open")


@pytest.mark.parametrize("total", [None, 1])
def test_a_call_counts_once_however_its_retries_end(clock, total):
    breaker = Breaker(2, clock=clock)
    guard = Guard("g", total=total, retry=Retry(5), breaker=breaker, **clock.options)
    assert guard.outcome(fail).attempts > 1 and breaker.state == "closed"
    guard.outcome(fail)
    assert breaker.state == "open"


def test_a_call_stops_retrying_once_others_have_opened_it(clock):
    breaker = Breaker(1, clock=clock)
    other = Guard("other", breaker=breaker)
    guard = Guard("g", retry=Retry(5), breaker=breaker, sleep=lambda _: other.outcome(fail))
    outcome = guard.outcome(fail)
    assert outcome.attempts == 1 and isinstance(outcome.error, BreakerOpen)
    assert isinstance(outcome.error.__cause__, TransientError)


@pytest.mark.parametrize(
    ("probes", "results", "state"),
    [
        (3, "-++", "closed"),
        (3, "+-+", "closed"),
        (3, "-+-", "open"),
        (3, "--", "open"),
        (2, "-+", "closed"),
        (2, "--", "open"),
        (1, "+", "closed"),
        (1, "-", "open"),
    ],
)
def test_most_probes_must_fail_to_reopen_it(clock, probes, results, state):
    guard, breaker = cooled(clock, probes)
    for result in results:
        assert breaker.state == "half_open"
        assert guard.outcome(int if result == "+" else fail).attempts == 1
    assert breaker.state == state


def test_half_open_admits_exactly_its_probes_among_threads(clock):
    guard, breaker = cooled(clock, 3)
    start, go_on = threading.Barrier(16), threading.Event()

    def caller():
        start.wait(PATIENCE)
        return guard.outcome(go_on.wait, PATIENCE)

    with ThreadPoolExecutor(16) as pool:
        futures = [pool.submit(caller) for _ in range(16)]
        wait_for(lambda: sum(each.done() for each in futures) >= 13)
        go_on.set()
    assert sum(each.result().ok for each in futures) == 3 and breaker.state == "closed"


async def test_a_cancelled_probe_gives_its_place_to_exactly_one_other_task(clock):
    guard, breaker = cooled(clock, 3)
    go_on = asyncio.Event()

    async def crowd():
        tasks = [asyncio.create_task(guard.aoutcome(go_on.wait)) for _ in range(20)]
        await asyncio.sleep(0)
        return [each for each in tasks if not each.done()]

    first, *probes = await crowd()
    assert len(probes) == 2
    first.cancel()
    await asyncio.wait([first])
    (replacement,) = await crowd()
    go_on.set()
    assert all(await asyncio.gather(replacement, *probes)) and breaker.state == "closed"


async def test_a_probe_that_hangs_loses_its_place_after_a_cooldown(clock):
    guard, breaker = cooled(clock, 1)
    hung = asyncio.create_task(guard.aoutcome(asyncio.Event().wait))
    await asyncio.sleep(0)
    clock.now += 29
    assert isinstance(guard.outcome(int).error, BreakerOpen)
    clock.now += 1
    assert guard.outcome(int).ok and breaker.state == "closed"
    hung.cancel()


async def test_a_slow_call_from_before_it_opened_is_no_probe(clock):
    breaker, go_on = Breaker(1, 30, 1, clock=clock), asyncio.Event()
    guard = Guard("g", breaker=breaker)
    slow = asyncio.create_task(guard.acall(go_on.wait))
    await asyncio.sleep(0)
    guard.outcome(fail)
    clock.now += 30
    assert breaker.state == "half_open"
    go_on.set()
    assert await slow and breaker.state == "half_open"


async def test_calls_that_queue_for_the_rate_limit_are_refused_once_it_opens(clock):
    guard = Guard("g", breaker=Breaker(2), rate=1, clock=clock, sleep=lambda _: asyncio.sleep(0))
    outcomes = await asyncio.gather(*(guard.aoutcome(fail) for _ in range(6)))
    assert [each.attempts for each in outcomes] == [1, 1, 0, 0, 0, 0]
    assert all(isinstance(each.error, BreakerOpen) for each in outcomes[2:])


async def test_a_hang_opens_it_though_the_total_is_no_longer_than_the_timeout():
    breaker = Breaker(1)
    guard = Guard("g", timeout=0.2, total=0.2, breaker=breaker)
    outcome = await guard.aoutcome(asyncio.Event().wait)
    assert (outcome.error.limit, breaker.state) == ("timeout", "open")
