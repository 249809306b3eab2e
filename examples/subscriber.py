"""Follows the alerts, and picks out those that a person should hear of."""

import asyncio
from contextlib import suppress

from session_watchdog import subscribe


async def main() -> None:
    async with subscribe() as events:
        print("listening")
        async for event in events:
            who = f"{event.service}/{event.session_id}"
            match event.type:
                case "deadlock_detected":
                    where = f" at {event.stuck_at}" if event.stuck_at else ""
                    print(f"{who} hangs: {event.reason}{where}")
                case "session_aborted":
                    print(f"{who} was freed")
                case "abort_failed" | "session_lost":
                    print(f"{who} needs a restart: process {event.pid} on {event.host}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
