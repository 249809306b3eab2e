"""Healthy, though it outlasts its idle limit twice: in a slow stream, then in a long wait."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from agents_sdk import Watchdog


def slow_model() -> Iterator[str]:
    for _ in range(40):
        time.sleep(0.1)
        yield "word"


def main(approval: Path) -> None:
    with Watchdog(service="writer").session("report-1", idle=3, max_repeats=5) as s:
        with s.step("draft"):
            for _ in slow_model():
                s.touch()
        with s.waiting("approval", timeout=600):
            while not approval.exists():
                s.record("check_approval", None, "pending")
                time.sleep(0.05)
    print("report-1 was approved")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
