"""One guarded call, through the layers: budget, breaker, total, retry, rate limit and step.

It is written once, as a coroutine. Blocking means never suspend it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agents_sdk._errors import StepStalled
from agents_sdk._session.session import Session
from agents_sdk.guard._callers import Caller, Ending
from agents_sdk.guard._cancels import Cancels
from agents_sdk.guard._charges import Charges
from agents_sdk.guard._classify import classify_with
from agents_sdk.guard._deadline import Deadline, attempt_ending, binding_attempt, time_left
from agents_sdk.guard._failures import BreakerOpen, DeadlineExceeded, Failure, Limit, Outcome
from agents_sdk.guard._http import retry_after
from agents_sdk.guard._policy import Policy
from agents_sdk.guard._record import Record, State
from agents_sdk.guard._retry import retry_backoff

RETRY_AFTER_SECONDS_MAX = 3600.0


class Call:
    def __init__(
        self,
        policy: Policy,
        caller: Caller,
        session: Session,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._policy = policy
        self._caller = caller
        self._session = session
        self._run = run = session._run
        self._function, self._args, self._kwargs = function, list(args), kwargs
        self._key = kwargs.get(policy.key_argument or "")
        is_unsafe = policy.key_argument is not None and self._key in (None, "")
        self._retry = replace(policy.retry, attempts=1) if is_unsafe else policy.retry
        self._record = Record(policy.name, self._retry.attempts, policy.breaker)
        self._charges = Charges(run, policy.cost)
        self._cancels = Cancels(run)
        self._term = 0
        self._is_healthy: bool | None = None
        self._last_error: Exception | None = None
        enclosing = max(time_left() - policy.reserve, 0.0)
        self._limit: Limit = "total" if policy.total <= enclosing else "enclosing"
        self._attempt_around = binding_attempt() if self._limit == "enclosing" else None
        self._seconds = min(policy.total, enclosing)
        self._deadline = Deadline(policy.clock, policy.clock() + self._seconds)
        self._has_waited = False

    async def run(self) -> Outcome[Any]:
        self._record.list_in(self._run)
        state: State = "cancelled"
        try:
            self._charges.check()
            outcome = await self._through_breaker()
            state = "succeeded" if outcome else "failed"
            return outcome
        finally:
            self._record.finish(self._run, state)

    async def _through_breaker(self) -> Outcome[Any]:
        breaker = self._policy.breaker
        if breaker is None:
            return await self._with_retries()
        if (term := breaker._admit()) is None:
            return self._refused()
        self._term, is_healthy = term, None
        try:
            outcome = await self._with_retries()
            is_healthy = self._is_healthy
            return outcome
        finally:
            breaker._report(term, is_healthy)

    async def _with_retries(self) -> Outcome[Any]:
        failures = 0
        while _is_transient(outcome := await self._attempt()):
            if (failures := failures + 1) >= self._retry.attempts:
                break
            wait = retry_backoff(self._retry, failures, self._policy.random)
            if (last := await self._prepare_retry(outcome, wait)) is not None:
                return last
        return outcome

    async def _prepare_retry(self, failed: Outcome[Any], backoff: float) -> Outcome[Any] | None:
        """Returns how the call ends, if there will be no retry after all."""
        assert failed.error is not None
        asked = retry_after(failed.error) or 0.0
        # Jitter goes on top, or all who were told the same time would come back together.
        backoff = asked if asked and asked + backoff >= self._deadline.left() else asked + backoff
        if backoff >= self._deadline.left():
            return self._out_of_time(f"a wait of {backoff:.3g} s before a retry")
        if asked > RETRY_AFTER_SECONDS_MAX:
            return failed
        if self._is_cut_off():
            return self._refused()
        retry_at = Deadline(self._policy.clock, self._policy.clock() + backoff)
        if self._retry.before is not None:
            if not await self._adjust(self._retry.before, failed.error):
                return self._out_of_time("its `before` hook")
            backoff = retry_at.left()
        await self._wait("backoff", backoff)
        await self._caller.give_way()
        return self._refused() if self._is_cut_off() else None

    async def _adjust(self, hook: Callable[..., object], error: Exception) -> bool:
        """Returns whether the hook was in time."""
        with attempt_ending(replace(self._deadline)):
            arguments = error, self._args, self._kwargs
            ending = await self._caller.call(hook, arguments, {}, self._deadline.left())
        if ending.error is not None and not ending.timed_out:
            ending.error.__context__ = ending.error.__context__ or error
            raise ending.error
        if self._policy.key_argument is not None:
            self._kwargs[self._policy.key_argument] = self._key
        return not ending.timed_out

    async def _attempt(self) -> Outcome[Any]:
        policy = self._policy
        if policy.rate is not None and (left := self._deadline.left()):
            turn = policy.rate._book(left)
            if turn.wait >= left:
                return self._out_of_time(f"a wait of {turn.wait:.3g} s for the rate limit")
            try:
                await self._wait("rate_limit", turn.wait)
            except BaseException:
                policy.rate._give_up(turn)
                raise
            if turn.wait and self._is_cut_off():
                return self._refused()
        if not (left := self._deadline.left()):
            return self._out_of_time("an attempt")
        seconds = min(policy.timeout, left)
        deadline = Deadline(policy.clock, policy.clock() + seconds)
        # The watchdog steps in only if the guard cannot stop the call.
        cap = None if policy.timeout == math.inf else seconds + self._run.holder.abort_grace
        self._record.state = "calling"
        try:
            ending = await self._call_in_step(deadline, seconds, cap)
        except StepStalled as stalled:
            ending = Ending(None, stalled, timed_out=True)
        # A guard inside this one may be the first to notice that our time is up.
        if isinstance(ending.error, DeadlineExceeded) and ending.error in deadline.errors:
            ending = ending._replace(timed_out=True)
        # A first attempt has had all its `timeout`, even if `total` is no more than that.
        is_first = self._record.attempts == 1 and not self._has_waited
        return self._judged(ending, (self._seconds if is_first else left) < policy.timeout)

    async def _call_in_step(self, deadline: Deadline, seconds: float, cap: float | None) -> Ending:
        with self._session.step(self._policy.name, timeout=cap, idle=self._policy.idle) as step:
            self._charges.pay()
            self._record.attempts += 1
            with attempt_ending(deadline):
                ending = await self._caller.call(self._function, self._args, self._kwargs, seconds)
            if ending.error is not None:
                # Errors travel as values here, but the session's recent steps must show it failed.
                step.__exit__(type(ending.error), ending.error, None)
        return ending

    def _judged(self, ending: Ending, is_last_chance: bool) -> Outcome[Any]:
        error = ending.error
        if error is None:
            self._is_healthy = True
            return Outcome(ending.value, attempts=self._record.attempts)
        if self._cancels.explain(error):
            raise error
        has_stalled = isinstance(error, StepStalled)
        if ending.timed_out and is_last_chance and not has_stalled:
            self._last_error = error
            return self._out_of_time(f"attempt {self._record.attempts}")
        if ending.timed_out:
            name, timeout = self._policy.name, self._policy.timeout
            what = (
                "stalled, and was stopped"
                if has_stalled
                else f"did not finish within {timeout:g} s"
            )
            error = DeadlineExceeded(f"{name!r} {what}.", "timeout")
            error.__cause__ = ending.error
        failure = classify_with(self._policy.classify, error)
        self._last_error = error
        if failure is not Failure.OUT_OF_TIME:
            self._is_healthy = False if failure is Failure.TRANSIENT else None
        return self._failed(error, failure)

    async def _wait(self, state: State, seconds: float) -> None:
        if seconds > 0:
            self._record.state, self._has_waited = state, True
            what = f"{self._policy.name} ({state.replace('_', ' ')})"
            with self._session.waiting(what, timeout=seconds + self._run.holder.abort_grace):
                await self._caller.sleep(seconds)

    def _is_cut_off(self) -> bool:
        breaker = self._policy.breaker
        return breaker is not None and not breaker._may_go_on(self._term)

    def _refused(self) -> Outcome[Any]:
        assert self._policy.breaker is not None
        seconds = self._policy.breaker._seconds_to_probes()
        when = f"for another {seconds:.3g} s" if seconds else "until its probes succeed"
        error = BreakerOpen(f"The breaker of {self._policy.name!r} refuses calls {when}.", seconds)
        error.__cause__ = self._last_error
        return self._failed(error, Failure.PERMANENT)

    def _out_of_time(self, what: str) -> Outcome[Any]:
        policy = self._policy
        whose = f"its total of {policy.total:g} s" if self._limit == "total" else "the time left"
        error = DeadlineExceeded(f"{policy.name!r} cannot fit {what} into {whose}.", self._limit)
        error.__cause__ = self._last_error
        if self._attempt_around is not None:
            self._attempt_around.errors.add(error)
        return self._failed(error, Failure.OUT_OF_TIME)

    def _failed(self, error: Exception, failure: Failure) -> Outcome[Any]:
        self._record.add_error(error, failure)
        return Outcome(None, error, failure, self._record.attempts)


def _is_transient(outcome: Outcome[Any]) -> bool:
    return outcome.failure is Failure.TRANSIENT
