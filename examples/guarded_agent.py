"""An agent loop with a flaky model, a dead search tool and a budget."""

import asyncio

from agents_sdk import Budget, Price, Watchdog, current_session
from agents_sdk.guard import Breaker, Guard, Retry, TransientError

BUDGET = Budget(usd="0.05", steps=50)
PRICE = Price(prompt=3, completion=15)  # Dollars for a million tokens.

mishaps = ["overloaded", "silent"]  # What the stand-in model does before it works.


@Guard("call_model", timeout=1, total=30, retry=Retry(attempts=4, base=0.1), reserve=5)
async def call_model(prompt: str) -> str:
    mishap = mishaps.pop(0) if mishaps else None
    if mishap == "overloaded":
        raise TransientError("overloaded", retry_after=0.1)
    if mishap == "silent":
        await asyncio.Event().wait()
    current_session().spend(prompt_tokens=2_000, completion_tokens=300, price=PRICE)
    return f"thought about it, with {prompt}"


search_guard = Guard("search", timeout=5, breaker=Breaker(failures=2, cooldown=60))


async def search(query: str) -> str:
    raise ConnectionError("the search service is down")


async def main() -> None:
    async with Watchdog(service="research").session(timeout=120, budget=BUDGET) as s:
        turn = 0
        while not s.budget.low:
            turn += 1
            found = await search_guard.aoutcome(search, "deadlocks")
            prompt = (
                found.result() if found else f"no search results ({type(found.error).__name__})"
            )
            print(f"turn {turn}: {await call_model(prompt)}")
        print(f"wrapping up after {s.budget.steps} attempts, with ${s.budget.usd_left:.3f} left")


if __name__ == "__main__":
    asyncio.run(main())
