"""What may stand under `@guard`."""

import asyncio
import functools
from collections.abc import Coroutine
from contextlib import asynccontextmanager, contextmanager

import pytest

from agents_sdk.guard import Guard, Retry, TransientError

GUARD = Guard("g", retry=Retry(base=0))


async def test_an_async_method_under_a_plain_wrapper_is_awaited_and_retried(script):
    """The async clients of openai and anthropic are built so."""
    function = script(TransientError(), "ok")

    async def create(self):
        return function()

    class Client:
        ask = functools.wraps(create)(lambda self: create(self))

    assert await GUARD(Client().ask)() == "ok"


def test_a_wrapper_that_runs_an_async_function_to_its_end_stays_blocking():
    blocking = functools.wraps(asyncio.sleep)(lambda: asyncio.run(asyncio.sleep(0, "ok")))
    assert GUARD(blocking)() == "ok"


def test_static_and_class_methods_are_bound_as_before():
    class Tools:
        @GUARD
        @staticmethod
        def echo(value):
            return value

        @GUARD
        @classmethod
        async def whose(cls):
            return cls

    assert Tools().echo(1) == 1 and asyncio.run(Tools().whose()) is Tools


def test_a_request_that_is_still_to_be_awaited_is_not_passed_off_as_a_result():
    class Request(Coroutine):
        """As aiohttp's `session.get` returns."""

        send = throw = __await__ = None

        def close(self):
            pass

    with pytest.raises(TypeError, match=r"guard\.acall"):
        GUARD(Request)()


def test_a_context_manager_is_refused_since_its_work_would_run_unguarded():
    def stream():
        yield

    async def astream():
        yield

    for function in contextmanager(stream), asynccontextmanager(astream):
        with pytest.raises(TypeError, match="reads the whole stream"):
            GUARD(function)
