"""The inside of a `processes.Worker`."""

import asyncio
import importlib
import inspect
import json
import os
import sys
import threading
import time

from agents_sdk import Watchdog


def say(answer):
    print(json.dumps(answer), flush=True)


def watched(service, **options):
    """A `Watchdog` that has reached Redis and seen the daemon."""
    watchdog = Watchdog(service=service, **options)
    while not watchdog.health().watched:
        time.sleep(0.02)
    return watchdog


async def hang():
    await asyncio.Event().wait()


def _end_with_parent():
    os.read(0, 1)
    os._exit(1)


def _main(module, name, arguments):
    threading.Thread(target=_end_with_parent, daemon=True).start()
    answer = getattr(importlib.import_module(module), name)(**json.loads(arguments))
    say(asyncio.run(answer) if inspect.iscoroutine(answer) else answer)
    # The parent may still want its CPU time and its sessions.
    threading.Event().wait()


if __name__ == "__main__":
    _main(*sys.argv[1:])
