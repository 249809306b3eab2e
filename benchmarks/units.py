"""Figures in words, to three significant digits."""


def _digits(value):
    return f"{float(f'{value:.3g}'):,g}"


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(seconds) >= size:
            return f"{_digits(seconds / size)} {unit}"
    return f"{_digits(seconds / 1e-9)} ns"


def size(count):
    for unit, each in (("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= each:
            return f"{_digits(count / each)} {unit}"
    return f"{_digits(count)} B"


def cores(share):
    return f"{_digits(share * 100)}% of a core"


def ratio(value):
    return f"1/{_digits(1 / value)}" if 0 < value < 0.5 else f"{_digits(value)}x"
