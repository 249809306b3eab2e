"""Makes each call that it is given in a session, and says what that was charged."""

import json
import sys

import scripted

from agents_sdk import Budget, Price, Watchdog

PRICES = {
    "mine": Price(1, 2),
    "mine-cached": Price(1, 2, cache_read=0.5, cache_write=3),
    "claude-haiku-4-5": Price(10, 20),
    "o3": Price(100, 100),
}
wd = Watchdog(sys.argv[1], namespace=sys.argv[2], service="bills")
wd.instrument(prices=PRICES)
assert "genai_prices" not in sys.modules
bills = {}
for name, call in json.load(sys.stdin).items():
    with wd.session(budget=Budget(usd=100)) as s:
        for each in call.get("calls", [call]):
            scripted.play(each, call["model"])
    bills[name] = s.budget.prompt_tokens, s.budget.completion_tokens, str(s.budget.usd)
json.dump({"bills": bills, "blind_spots": wd.health().blind_spots}, sys.stdout)
