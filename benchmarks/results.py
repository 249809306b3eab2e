"""The file that keeps the latest figures of each measure, and the conditions they were taken in."""

import importlib.util
import json
import os
import platform
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import redis

from benchmarks.processes import BenchError

VERSION = 1


class Results:
    def __init__(self, path, quick):
        self._path = path
        self._document = {"version": VERSION, "quick": quick, "measures": {}}
        if path.exists():
            try:
                stored = json.loads(path.read_text())
                is_usable = (stored["version"], stored["quick"]) == (VERSION, quick)
            except (ValueError, LookupError, TypeError):
                is_usable = False
            if not is_usable:
                kind = "quick" if quick else "full"
                raise BenchError(
                    f"{path} does not hold {kind} results of this version, so nothing was"
                    " measured. Remove it, or pass another --output."
                )
            self._document = stored
        self.measures = self._document["measures"]

    @property
    def figures(self):
        return {name: each["figures"] for name, each in self.measures.items()}

    def take(self, name, measure):
        """Saves at once, so that an interrupted run keeps what it has."""
        # What others use of the machine just before, as a share of all its cores.
        busy, began = psutil.cpu_percent(0.2) / 100, time.monotonic()
        self.measures[name] = {
            "figures": measure(),
            "seconds": time.monotonic() - began,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "busy_before": busy,
            "machine": _machine(),
        }
        draft = self._path.with_suffix(".tmp")
        draft.write_text(json.dumps(self._document, indent=1) + "\n")
        draft.replace(self._path)

    def conditions(self):
        machines = sorted({each["machine"] for each in self.measures.values()})
        peers = {
            f"{name.partition('_')[0]} {figures['version']}"
            for name, figures in self.figures.items()
            if "version" in figures
        }
        lines = [*machines, *([f"Peers: {', '.join(sorted(peers))}."] if peers else [])]
        if busy := [name for name, each in self.measures.items() if each["busy_before"] > 0.3]:
            lines.append(f"The machine was busy with other work before: {', '.join(busy)}.")
        if self._document["quick"]:
            lines.append("These are quick runs at small sizes, so no target is judged.")
        return lines


def _machine():
    processor = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(each for each in lines if "model name" in each).partition(": ")[2]
    parser = "with" if importlib.util.find_spec("hiredis") else "without"
    return (
        f"{os.cpu_count()} cores of {processor}, {psutil.virtual_memory().total / 2**30:.0f} GiB,"
        f" {platform.system()}, Python {platform.python_version()}, {_server_version()},"
        f" redis-py {redis.__version__} {parser} hiredis."
    )


def _server_version():
    for name in ("redis-server", "valkey-server"):
        with suppress(OSError):
            words = subprocess.check_output([name, "--version"], text=True)
            return f"{name} {words.partition('v=')[2].split()[0]}"
    return "an unknown Redis"
