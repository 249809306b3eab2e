"""Counts the recorded agent runs that the repetition detector would warn of.

    python benchmarks/repetition.py RUNS.jsonl

Each line of the file is a run: {"success": true, "steps": [[tool, arguments, result], ...]}.
"""

import collections
import json
import time

import click

from agents_sdk._model.digest import digest_of
from agents_sdk._model.repeats import WARN_AT_TURN, Repeats


def most_turns(steps):
    repeats, most = Repeats(), 0
    for tool, arguments, result in steps:
        repeats.add(tool, digest_of(tool, arguments, result))
        most = max(most, repeats.turns)
    return most


@click.command(help=__doc__)
@click.argument("runs", type=click.File(encoding="utf-8-sig"))
def main(runs):
    turns, calls, began = collections.defaultdict(list), 0, time.process_time()
    for number, line in enumerate(runs, start=1):
        if not line.strip():
            continue
        try:
            run = json.loads(line)
            turns[bool(run["success"])].append(most_turns(run["steps"]))
        except (ValueError, LookupError, TypeError) as error:
            raise click.ClickException(
                f"Line {number} is not a run ({error!r}). See --help for the format."
            ) from None
        calls += len(run["steps"])
    seconds = time.process_time() - began

    print(f"{'Turns':<14}{'Successful runs flagged':>26}{'Failed runs flagged':>24}")
    for least in (3, WARN_AT_TURN, 6):
        good, bad = (
            f"{sum(each >= least for each in turns[success])} of {len(turns[success])}"
            for success in (True, False)
        )
        print(f"{f'{least} (warning)' if least == WARN_AT_TURN else least:<14}{good:>26}{bad:>24}")
    print(f"{calls} calls, {seconds / max(calls, 1) * 1e6:.0f} µs each")


if __name__ == "__main__":
    main()
