"""Puts the hangs into steps and into the integrations' calls. Outside a test they cost nothing."""

import sys
from types import TracebackType
from typing import Any

import pytest

from agents_sdk._session.session import Session
from agents_sdk._session.steps import Step
from agents_sdk.integrations._calls import relays_importlib_bootstrap as relays
from agents_sdk.integrations._calls.relays_importlib_bootstrap import Function
from agents_sdk.integrations._calls.watches import Watch
from agents_sdk.testing._hangs import Hang, Hangs


class _HangingStep:
    """The step's own exit sees the abort, as it would have seen it come from the block."""

    def __init__(self, step: Step, hangs: Hangs) -> None:
        self._step, self._hangs = step, hangs
        self._hang: Hang | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def __enter__(self) -> Step:
        step = self._step.__enter__()
        self._hang = self._hangs.take(step)
        self._block(after=False)
        return step

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is None:
            self._block(after=True)
        self._step.__exit__(kind, error, _)

    async def __aenter__(self) -> Step:
        step = await self._step.__aenter__()
        self._hang = self._hangs.take(step)
        await self._wait(after=False)
        return step

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is None:
            await self._wait(after=True)
        await self._step.__aexit__(kind, error, _)

    def _block(self, after: bool) -> None:
        if self._hang and self._hang.after == after and not self._step.closed:
            try:
                self._hangs.block(self._hang, self._step)
            except BaseException:
                self._step.__exit__(*sys.exc_info())
                raise

    async def _wait(self, after: bool) -> None:
        if self._hang and self._hang.after == after and not self._step.closed:
            try:
                await self._hangs.wait(self._hang, self._step)
            except BaseException:
                await self._step.__aexit__(*sys.exc_info())
                raise


def hook_steps(patch: pytest.MonkeyPatch, hangs: Hangs) -> None:
    def hanging(make: Function) -> Function:
        def made(*args: Any, **kwargs: Any) -> Any:
            step = make(*args, **kwargs)
            return _HangingStep(step, hangs) if hangs.may_hang(step.name) else step

        return made

    for name in ("step", "waiting"):
        patch.setattr(Session, name, hanging(getattr(Session, name)))


def hook_calls(patch: pytest.MonkeyPatch, hangs: Hangs) -> None:
    """A call hangs inside each of its tries, where `recover` can stop it."""
    is_recovered, recovering = relays._is_recovered, relays._recovering
    recovering_async = relays._recovering_async

    def may_hang(watch: Watch) -> bool:
        return watch.call is not None and watch.owns_call and hangs.may_hang(watch.call.name or "")

    def run(watch: Watch, call: Function) -> Any:
        def hanging() -> Any:
            assert watch.call is not None
            hang = hangs.take(watch.call) if may_hang(watch) else None
            if hang and not hang.after:
                hangs.block(hang, watch.call)
            result = call()
            if hang and hang.after:
                hangs.block(hang, watch.call)
            return result

        return recovering(watch, hanging) if is_recovered(watch) else hanging()

    async def run_async(watch: Watch, call: Function) -> Any:
        async def hanging() -> Any:
            assert watch.call is not None
            hang = hangs.take(watch.call) if may_hang(watch) else None
            if hang and not hang.after:
                await hangs.wait(hang, watch.call)
            result = await call()
            if hang and hang.after:
                await hangs.wait(hang, watch.call)
            return result

        return await (recovering_async(watch, hanging) if is_recovered(watch) else hanging())

    patch.setattr(relays, "_is_recovered", lambda watch: may_hang(watch) or is_recovered(watch))
    patch.setattr(relays, "_recovering", run)
    patch.setattr(relays, "_recovering_async", run_async)
