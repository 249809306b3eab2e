"""Tests wait for a condition under a deadline, never for a fixed time."""

import asyncio
import time

PATIENCE = 30


def wait_for(condition, what="the condition", timeout=PATIENCE):
    """Returns the first true value of `condition()`. `what` may be a function, for late detail."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, what)
        time.sleep(0.01)
    return value


async def until(condition, what="the condition", timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, what)
        await asyncio.sleep(0.01)
    return value


def _check(deadline, what):
    if time.monotonic() > deadline:
        raise AssertionError(f"Gave up waiting for {what() if callable(what) else what}")
