"""The daemon with nothing to watch."""

import time

from benchmarks.processes import resident_bytes
from benchmarks.stack import running_stack


def measure(options):
    with running_stack() as stack:
        time.sleep(options.pick(1, 0))
        meter = stack.cpu_meter()
        time.sleep(options.pick(10, 0.5))
        return {"cores": meter.cores(), "bytes": resident_bytes(stack.daemon.pid)}
