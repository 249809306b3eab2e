"""Two sessions take the same two locks in opposite order."""

import asyncio

from agents_sdk import SessionAborted, Watchdog

locks = {"ledger": asyncio.Lock(), "wallet": asyncio.Lock()}


async def transfer(wd: Watchdog, job: str, source: str, target: str) -> None:
    try:
        async with wd.session(job) as s, s.acquire(locks[source], source):
            await asyncio.sleep(0.1)
            async with s.acquire(locks[target], target):
                print(f"{job} got both locks, and finished")
    except SessionAborted as error:
        print(f"{job} caught SessionAborted ({error.reason}), and let go of its lock")


async def main() -> None:
    wd = Watchdog(service="billing")
    await asyncio.gather(
        transfer(wd, "invoice-9", "ledger", "wallet"),
        transfer(wd, "refund-3", "wallet", "ledger"),
    )


if __name__ == "__main__":
    asyncio.run(main())
