"""Makes each call that it is given under a guard, and says how the failure was judged."""

import json
import sys

import scripted

from agents_sdk.guard import Guard

calls = json.load(sys.stdin)
outcomes = {name: Guard("call").outcome(scripted.play, call) for name, call in calls.items()}
for name, outcome in outcomes.items():
    print(name, repr(outcome.error), file=sys.stderr)
json.dump({name: outcome.failure for name, outcome in outcomes.items()}, sys.stdout)
