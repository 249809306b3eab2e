"""One stage: replay it, or recover from its last attempt, check, act, verify and store."""

import inspect
import json
import math
import reprlib
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

from agents_sdk._session.session import StageOptions
from agents_sdk._session.steps import Step
from agents_sdk._util import checks
from agents_sdk.wire import checked_name
from agents_sdk.workflow._callers import BlockingCaller, Caller
from agents_sdk.workflow._checkpoints.phases import Phase, Phases, checked_unmet
from agents_sdk.workflow._checkpoints.preflight import (
    TIMEOUT_DEFAULT,
    Checks,
    objection,
    wait_until_met,
)
from agents_sdk.workflow._checkpoints.stage_rows import Entry, StageRows, as_json, new_entry
from agents_sdk.workflow._errors import VerificationFailed

_TURN_SECONDS = 0.02


@dataclass(frozen=True)
class Stage:
    """What a stage's functions may want to know. Get it from `current_stage()`."""

    key: str
    idempotency_key: str
    """The same for every attempt, until the stage is compensated or forgotten."""
    attempt: int
    inputs: Mapping[str, Any]
    """In a plan, the results of the stages that this one comes after."""


_calls: ContextVar[tuple["Call", ...]] = ContextVar("agents_sdk.stages", default=())


def current_stage() -> Stage:
    """The stage whose function, check, compensation or verifier is calling."""
    if not (calls := _calls.get()):
        raise RuntimeError("No stage is running here. Call current_stage() in a stage's function.")
    call = calls[-1]
    return Stage(call.spec.key, call.entry.idempotency_key, call.attempt, call.inputs)


@dataclass(frozen=True)
class Spec:
    key: str
    fn: Callable[[], object]
    preflight: Checks = field(default_factory=dict)
    preflight_timeout: float = TIMEOUT_DEFAULT
    verify: Callable[[Any], object] | None = None
    check: Callable[[], object] | None = None
    compensate: Callable[[], object] | None = None
    timeout: float | None = None
    idle: float | None = None

    @classmethod
    def checked(cls, key: str, fn: Callable[[], object], options: StageOptions) -> Self:
        checked_name("stage's key", key)
        _check_function(f"Stage {key!r}", fn)
        given: dict[str, Any] = {name: each for name, each in options.items() if each is not None}
        for name, value in given.items():
            if name in ("verify", "check", "compensate"):
                _check_function(name, value, *["result"] * (name == "verify"))
            elif name in ("timeout", "idle", "preflight_timeout"):
                if (name, value) != ("preflight_timeout", 0):
                    checks.seconds(name, value)
            elif name != "preflight":
                known = ", ".join(StageOptions.__annotations__)
                raise TypeError(f"A stage has no option {name!r}. It takes {known}.")
        spec = cls(key, fn, **given)
        if not isinstance(spec.preflight, Mapping):
            raise TypeError(
                f"preflight={reprlib.repr(spec.preflight)} has no names."
                " Pass a dict, such as {'in stock': is_in_stock}."
            )
        for name in checked_unmet(spec.preflight):
            _check_function(f"The check {name!r}", spec.preflight[name])
        return replace(spec, preflight=dict(spec.preflight))


def _check_function(name: str, function: Any, *arguments: str) -> None:
    """Now, since a verifier is first called after the effect, and a check only after a crash."""
    checks.function(name, function)
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-ins have none.
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        given = "the result" if arguments else "no arguments"
        raise TypeError(
            f"{name} is called with {given}, which does not fit its function: {error}."
            f" Nothing was run. Pass `{' '.join(['lambda', *arguments])}: ...`."
        ) from None


class Call:
    def __init__(
        self, spec: Spec, stage_rows: StageRows, caller: Caller, inputs: Mapping[str, Any]
    ) -> None:
        self.spec = spec
        self.inputs = inputs
        self.entry = Entry("")
        self.attempt = 0
        self._session = caller.session
        self._rows = stage_rows
        self._caller = caller
        self._phases = Phases(caller.session)

    async def result(self) -> str:
        """As JSON, the first time too, so that a replay cannot differ."""
        busy, path = self._rows.busy, (*self._rows.path, self.spec.key)
        outer, mine = _calls.get(), (threading.get_ident(), self)
        try:
            while (other := busy.setdefault(path, mine)) is not mine:
                await self._wait_for_turn(path, *other)
            _calls.set((*outer, self))
            with self._phases:
                self._session.touch()
                self.entry = await self._rows.read(self._caller, self.spec.key)
                return self.entry.result or await self._complete()
        finally:
            if busy.get(path) is mine:
                del busy[path]
            _calls.set(outer)

    async def _wait_for_turn(self, path: tuple[str, ...], thread: int, call: object) -> None:
        blocks_it = isinstance(self._caller, BlockingCaller) and thread == threading.get_ident()
        if blocks_it or call in _calls.get():
            raise RuntimeError(
                f"Stage {self.spec.key!r} would wait for itself for ever. Give the inner stage a"
                " key of its own, and use aonce on an event loop."
            )
        # The other call is watched, so this wait needs no limit of its own.
        with self._session.waiting(f"{self.spec.key}: another call", timeout=math.inf):
            while path in self._rows.busy:
                await self._caller.sleep(_TURN_SECONDS)

    async def _complete(self) -> str:
        spec, caller = self.spec, self._caller
        self._phases.move(Phase.INSPECTING)
        self.attempt = self.entry.attempts + 1
        if self.entry.attempts and (recovered := await self._recover()):
            return recovered
        if spec.preflight:
            await wait_until_met(
                caller, self._phases, spec.key, spec.preflight, spec.preflight_timeout
            )
        self.entry = self.entry._replace(attempts=self.attempt)
        await self._rows.write(caller, spec.key, self.entry)
        self._phases.move(Phase.DISPATCHING)
        return await self._finish(await self._call(spec.key, spec.fn))

    async def _recover(self) -> str | None:
        """An earlier attempt began and never finished. Returns its result, if that is found."""
        spec = self.spec
        if spec.check and (found := await self._call(f"{spec.key}: check", spec.check)):
            try:
                return await self._finish(found)
            except VerificationFailed:
                if spec.compensate is None:
                    raise
            self._phases.move(Phase.INSPECTING)
        if spec.compensate:
            if spec.check:
                # The check may have taken long, and what a newer run has done must not be undone.
                await self._rows.read(self._caller, spec.key)
            await self._call(f"{spec.key}: compensate", spec.compensate)
            # Under the old idempotency key, a provider would answer with what was just undone.
            await self._rows.erase(self._caller, spec.key)
            self.entry = new_entry()
        return None

    async def _finish(self, result: object) -> str:
        key, text = self.spec.key, None
        self._phases.move(Phase.VERIFYING)
        if self.spec.verify is not None:
            text = as_json(key, result)
            with self._step(f"{key}: verify"):
                why = await objection(self._caller, self.spec.verify, json.loads(text))
            if why:
                raise VerificationFailed(
                    f"The verifier of stage {key!r} {why}, so the result was not stored."
                    " The stage counts as unfinished."
                )
        # The effect has happened, so an abort that comes now must not cost its record.
        with self._session.shield():
            text = text or as_json(key, result)
            await self._rows.write(self._caller, key, self.entry._replace(result=text))
            self._phases.move(Phase.COMPLETED)
        return text

    def _step(self, name: str) -> Step:
        return self._session.step(name, timeout=self.spec.timeout, idle=self.spec.idle)

    async def _call(self, step: str, function: Callable[[], object]) -> object:
        with self._step(step):
            return await self._caller.call(function)
