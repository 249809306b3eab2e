"""Measures how long a standby takes to lead after `kill -9`: `python -m faults.takeover`."""

import statistics
import tempfile
import time
from pathlib import Path

from faults.world import World
from support.waiting import wait_for

_KILLS = 10


def _takeover_seconds(world):
    def leader():
        return world.stack.client.hget(world.stack.keys.meta, "leader")

    standby, former, began = world.new_standby(), leader(), time.monotonic()
    world.daemon.kill()
    wait_for(lambda: leader() != former)
    world.daemon = standby
    return time.monotonic() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, World(Path(folder), lease=15) as world:
        world.start()
        times = [_takeover_seconds(world) for _ in range(_KILLS)]
    print(f"{_KILLS} kills: median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
