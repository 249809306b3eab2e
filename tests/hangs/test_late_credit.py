"""A pause that straddles a deadline is known to be one only after the verdict."""

import asyncio
import contextvars
import time

import pytest

from agents_sdk import SessionAborted, Watchdog
from faults.proxy import Proxy
from support.waiting import until


def test_a_hang_that_gets_credit_late_stays_one_incident(stack):
    async def main():
        await until(lambda: watchdog.health().watched)
        link.round_trip = 0.3  # So that the abort arrives once the pause is known.
        with pytest.raises(SessionAborted):
            async with watchdog.session("job", idle=1):
                asyncio.get_running_loop().call_later(0.99, time.sleep, 1.2, context=outside)
                await asyncio.sleep(30)

    outside = contextvars.Context()
    with (
        Proxy(stack.redis.port) as link,
        Watchdog(f"redis://127.0.0.1:{link.port}", namespace=stack.namespace) as watchdog,
    ):
        asyncio.run(main())
        stack.alerts.wait("session_aborted")
    assert len(stack.alerts.of("deadlock_detected", sessionId="job")) == 1
    assert stack.alerts.of("session_recovered") == []
