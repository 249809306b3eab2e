"""A wall clock for one process, which the test can step. Monotonic time is left alone."""

import subprocess

from support.servers import program


class WallClock:
    def __init__(self, path):
        self._path = path
        self.set(0)
        asked = [program("faketime"), "-m", "now", "printenv", "LD_PRELOAD"]
        library = subprocess.run(asked, capture_output=True, text=True, check=True).stdout.strip()
        self.env = {
            # Without libc here, a Redis built with jemalloc hangs as it starts.
            "LD_PRELOAD": f"{library} libc.so.6",
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "DONT_FAKE_MONOTONIC": "1",
            # With it, every wait for the GIL spins, and a thread can starve for seconds.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "FAKETIME_DISABLE_SHM": "1",
        }

    def set(self, offset_seconds):
        draft = self._path.with_suffix(".new")
        draft.write_text(f"{offset_seconds:+d}\n")
        draft.replace(self._path)
