"""Verdicts race the end of a step, hundreds of times. No retry may overlap the try before it."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agents_sdk import StepStalled
from agents_sdk._abort import attempt_exit
from agents_sdk._keeper.obeying import recovery
from support.waiting import wait_for

SEED = 20261230
SESSIONS, ROUNDS, IDLE = 6, 25, 0.03


class Tries:
    """Each lasts about as long as its verdict takes, and a few would never end."""

    def __init__(self, number):
        self.random = random.Random(SEED + number)
        self.under_way, self.stalls = set(), []

    def seconds(self):
        assert not self.under_way, "The try before this one still runs."
        return 600 if self.random.random() < 0.2 else IDLE + self.random.uniform(0, 0.02)

    def work(self, seconds):
        mark, until = object(), time.monotonic() + seconds
        try:
            self.under_way.add(mark)
            while time.monotonic() < until:
                time.sleep(0.002)
        finally:
            self.under_way -= {mark}

    async def awork(self, seconds):
        try:
            self.under_way.add(self)
            await asyncio.sleep(seconds)
        finally:
            # The stop may come just as the work ends by itself, and then meets this `await`.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            self.under_way.discard(self)


def blocking(wd, tries, pool):
    with wd.session(recover=ROUNDS) as s:
        for round in range(ROUNDS):
            seconds = tries.seconds()
            try:
                with s.step("try", idle=IDLE):
                    pool.submit(tries.work, seconds).result() if round % 2 else tries.work(seconds)
            except StepStalled as error:
                tries.stalls.append(error.incident_id)
    return s


async def awaiting(wd, tries, is_awaited):
    def work(round, seconds):
        if round % 2:
            return asyncio.to_thread(tries.work, seconds)
        return asyncio.wait([asyncio.create_task(tries.awork(seconds))])

    async with wd.session(recover=ROUNDS) as s:
        for round in range(ROUNDS):
            seconds = tries.seconds()
            try:
                if is_awaited:
                    async with s.step("try", idle=IDLE):
                        await work(round, seconds)
                else:
                    with s.step("try", idle=IDLE):
                        await work(round, seconds)
            except StepStalled as error:
                tries.stalls.append(error.incident_id)
            assert asyncio.current_task().cancelling() == 0
    return s


@pytest.mark.parametrize("how", ["blocking", "with", "async with"])
async def test_each_stall_is_told_once_and_only_after_its_work_has_ended(wd, watched, how):
    everyone = [Tries(number) for number in range(SESSIONS)]
    with ThreadPoolExecutor(2 * SESSIONS) as pool:
        asyncio.get_running_loop().set_default_executor(pool)
        sessions = await asyncio.gather(
            *(
                asyncio.to_thread(blocking, wd, each, pool)
                if how == "blocking"
                else awaiting(wd, each, how == "async with")
                for each in everyone
            ),
            # Or the pool's exit would block the loop, on which the others' stops depend.
            return_exceptions=True,
        )
    for session, tries in zip(sessions, everyone, strict=True):
        if isinstance(session, BaseException):
            raise session

        def saved(run_id=session.run_id):
            return sorted(
                e["incidentId"] for e in watched.alerts.of("step_recovered", runId=run_id)
            )

        assert tries.stalls
        wait_for(lambda tries=tries: saved() == sorted(tries.stalls), saved)


def test_a_verdict_that_meets_a_step_on_its_way_out_spares_the_session(wd, watched, monkeypatch):
    cases, close = wd._runner._keeper.incidents._cases, attempt_exit.close_attempt

    def is_put_off():
        return any(each.is_put_off for c in [*cases.values()] for each in [*c.incidents.values()])

    def close_slowly(attempt, error):
        stop = close(attempt, error)
        attempt.scope.idle = IDLE
        attempt.call_keeper()
        wait_for(is_put_off, "the verdict")
        return stop

    monkeypatch.setattr(recovery, "_ENDING_SECONDS", 600)
    monkeypatch.setattr(attempt_exit, "close_attempt", close_slowly)
    with wd.session(recover=1) as session:
        with session.step("try"):
            pass
        wait_for(lambda: watched.alerts.of("session_recovered", runId=session.run_id))
    assert not watched.alerts.of("session_aborted", runId=session.run_id)


@pytest.mark.parametrize("slow", ["open_attempt", "_raise"])
def test_a_step_that_is_slow_to_begin_or_to_end_its_stop_spares_the_session(wd, monkeypatch, slow):
    cases, original = wd._runner._keeper.incidents._cases, getattr(attempt_exit, slow)

    def has_verdict():
        incidents = [each for case in [*cases.values()] for each in [*case.incidents.values()]]
        return session._run.stop or any(each.is_put_off for each in incidents)

    def slowly(*arguments):
        wait_for(has_verdict, "the verdict")
        return original(*arguments)

    monkeypatch.setattr(recovery, "_ENDING_SECONDS", 600)
    monkeypatch.setattr(attempt_exit, slow, slowly)
    with wd.session(recover=2) as session, pytest.raises(StepStalled), session.step("s", idle=IDLE):
        time.sleep(600)
