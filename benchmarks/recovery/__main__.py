"""Prints the table. `make test` must have installed the frameworks once.

python -m benchmarks.recovery [RUNS]
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter

from benchmarks.processes import ROOT
from benchmarks.recovery.model import Model
from benchmarks.stack import NAMESPACE, running_stack

SEED = 1
FRAMEWORKS = "langgraph", "openai_agents", "pydantic_ai"
WAYS = {
    "recover": "`recover=2`",
    "restart": "Abort, and restart up to twice",
    "timeouts": "The framework's and client's own timeouts",
}
_QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "NO_PROXY": "127.0.0.1",
}


def measure(stack, framework, way, runs):
    env = {"SESSION_WATCHDOG_REDIS_URL": stack.redis_url, "SESSION_WATCHDOG_NAMESPACE": NAMESPACE}
    with Model(SEED) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        python = ROOT / ".venv-frameworks/bin/python"
        with subprocess.Popen(
            [python, "-m", "benchmarks.recovery.agents", model.url, framework, way, *runs],
            cwd=ROOT,
            env=os.environ | _QUIET | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as agents:
            finished = set(json.loads(agents.stdout.readline()))
            time.sleep(1)  # The last run's abort may still be under way.
            threads = len(model.hung_searches)
        model.shutdown()
    needed = sum(tokens for (run, _), tokens in model.needed.items() if run in finished)
    counts = {"finished": len(finished), "stalls": model.stalls, "threads": threads}
    return Counter(counts, billed=model.billed.total(), needed=needed)


def main(count):
    runs = [f"run-{number}" for number in range(count)]
    print("| Stalls are met by | Stalls | Runs finished | Tokens wasted | Threads left behind |")
    print("|---|---|---|---|---|")
    with running_stack() as stack:
        for way, title in WAYS.items():
            total = Counter()
            for at, framework in enumerate(FRAMEWORKS):
                total += (found := measure(stack, framework, way, runs[at :: len(FRAMEWORKS)]))
                print(way, framework, dict(found), file=sys.stderr)
            wasted = total["billed"] - total["needed"]
            cells = (
                f"{total['stalls']}",
                f"{total['finished']} ({total['finished'] / count:.1%})",
                f"{wasted:,} ({wasted / total['billed']:.1%})",
                f"{total['threads']}",
            )
            print("|", " | ".join([title, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
