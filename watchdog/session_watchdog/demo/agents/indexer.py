"""Works steadily until it is killed, as a process that runs out of memory is."""

import time

from agents_sdk import Watchdog


def main() -> None:
    # So short a lease is for the demo's sake. The default is 15 seconds.
    wd = Watchdog(service="indexer", lease=0.4)
    with wd.session("batch-12") as s, s.step("embed_pages"):
        for _ in range(10_000):
            time.sleep(0.1)
            s.touch()


if __name__ == "__main__":
    main()
