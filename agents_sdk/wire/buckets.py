"""The buckets of a histogram of durations: four to each doubling, from an eighth of a second."""

import math

BUCKET_MAX = 127
_FIRST_SECONDS = 0.125
_A_DOUBLING = 4


def bucket_of(seconds: float) -> int:
    doublings = math.log2(max(seconds, _FIRST_SECONDS) / _FIRST_SECONDS)
    return min(math.ceil(doublings * _A_DOUBLING), BUCKET_MAX)


def upper_seconds(bucket: int) -> float:
    return _FIRST_SECONDS * math.pow(2, bucket / _A_DOUBLING)
