"""Summaries of samples, and the timing of stalls that we and the peers share."""

import math
import random


def summary(seconds):
    """Percentiles by nearest rank, so that each is a time that was observed."""
    ordered = sorted(seconds)

    def rank(share):
        return ordered[math.ceil(share * len(ordered)) - 1]

    return {
        "samples": len(ordered),
        "min": ordered[0],
        "p50": rank(0.5),
        "p99": rank(0.99),
        "max": ordered[-1],
    }


def lateness(deadlines, arrivals):
    """Both map a name to a reading of the monotonic clock, which all processes share."""
    late = [arrivals[name] - deadline for name, deadline in deadlines.items()]
    return summary(late) | {"early": sum(each < 0 for each in late)}


def offsets(count, per_second):
    """One moment at random in each interval, so that none keeps step with a detector's tick."""
    chance = random.Random(1)
    return [(number + chance.random()) / per_second for number in range(count)]
