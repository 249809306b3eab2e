"""A seeded mix of every fault, on one set of processes. `make soak` runs it."""

import logging
import random
import shutil
import tempfile
import time
import traceback
from pathlib import Path

import click

from faults.catalogue import CLOCKS, FAULTS, broker_down
from faults.world import World

_LEASE_SECONDS = 3
_BROKER_DOWN_SECONDS_MAX = 60


def _shuffled_for_ever(seed):
    """Every fault comes once before any comes again."""
    chance = random.Random(seed)
    while True:
        yield from chance.sample(sorted(FAULTS), len(FAULTS))


@click.command()
@click.option("--seconds", type=click.IntRange(1), default=600, show_default=True)
@click.option("--seed", type=int, help="Repeats the order of an earlier run.")
def soak(seconds, seed):
    """Strikes healthy and hung sessions with faults, and fails if any of them came to harm."""
    seed = random.randrange(1_000_000) if seed is None else seed
    folder, struck, is_stuck = Path(tempfile.mkdtemp(prefix="soak-")), 0, False
    click.echo(f"Seed {seed}, for {seconds} s.")
    with World(folder, _LEASE_SECONDS, CLOCKS.values()) as world:
        world.start()
        began = time.monotonic()
        try:
            for name in _shuffled_for_ever(seed):
                if (elapsed := time.monotonic() - began) >= seconds:
                    break
                click.echo(f"{elapsed:5.0f} s  {name}")
                struck += 1
                if name == "broker_down":
                    broker_down(world, min(seconds / 10, _BROKER_DOWN_SECONDS_MAX))
                else:
                    FAULTS[name](world)
                world.settle()
        except Exception:
            traceback.print_exc()
            is_stuck = True
        harm, events = world.harm(), {each["id"] for each in world.alerts.of()}
    click.echo(f"\n{struck} faults, {len(world.hangs)} hangs, {len(events)} events")
    for kind, cases in harm.items():
        click.echo(f"{kind}: {len(cases)} {' '.join(cases[:10])}".rstrip())
    if is_stuck or any(harm.values()):
        raise click.ClickException(f"Seed {seed} failed. The logs are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    logging.getLogger("paho").addHandler(logging.NullHandler())
    soak()
