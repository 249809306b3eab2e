"""From the end of a holder's lease, counted from its last beat, to `process_silent`."""

import time

from benchmarks import figures
from benchmarks.holders import SimulatedHolder, Wires
from benchmarks.stack import running_stack

_LEASE_SECONDS = 2
_DEATHS_A_SECOND = 100


def measure(options):
    count = options.pick(1000, 20)
    with running_stack() as stack:
        deadlines = stack.call(beat_once_each, count=count)
        alerted = stack.wait_for_events("deadlock_detected", "dead", count)
        return figures.lateness(deadlines, alerted)


def beat_once_each(count):
    wires, deadlines, began = Wires(1), {}, time.monotonic()
    for number, offset in enumerate(figures.offsets(count, _DEATHS_A_SECOND)):
        time.sleep(max(began + offset - time.monotonic(), 0))
        id = f"job-{number}"
        holder = SimulatedHolder("dead", [id], _LEASE_SECONDS)
        holder.beat()
        deadlines[id] = time.monotonic() + _LEASE_SECONDS
        wires.send_next_chunks([holder])
    return deadlines
