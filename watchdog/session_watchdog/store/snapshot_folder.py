"""The folder of exported snapshots. All of this blocks, so the daemon calls it on a thread."""

import os
import re
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agents_sdk.wire import Json
from session_watchdog.domain import records

FILES_MAX = 20_000
BYTES_MAX = 1 << 30

_OURS = re.compile(r"snapshot-[0-9A-Za-z]{1,64}\.json|\.snapshot-\w+\.tmp")


def path_of(folder: Path, snapshot_id: str) -> Path:
    """The id is letters and digits, so nothing that an agent chose can steer the name."""
    return folder / f"snapshot-{snapshot_id}.json"


def file_ids(folder: Path, prefix: str, warn: Callable[[str], object]) -> set[str]:
    try:
        return {path.stem.partition("-")[2] for path in folder.glob(f"snapshot-{prefix}*.json")}
    except OSError as error:
        warn(f"{folder} cannot be read ({error.strerror}).")
        return set()


def read_file(folder: Path, snapshot_id: str, warn: Callable[[str], object]) -> Json | None:
    path = path_of(folder, snapshot_id)
    try:
        with path.open("rb") as file:
            return records.decode(file.read(records.RECORD_BYTES_MAX + 1))
    except FileNotFoundError:
        pass
    except OSError as error:
        warn(f"{path} cannot be read ({error.strerror}). Run this as the daemon's user.")
    except records.BadRecord as error:
        warn(f"Skipped {path}: {error}.")
    return None


class SnapshotFolder:
    """Writes snapshots, deleting the oldest past `FILES_MAX` or `BYTES_MAX`, and no other file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        # Each namespace's exporter writes from a thread of its own.
        self._lock = threading.Lock()
        self._sizes: OrderedDict[Path, int] = OrderedDict()
        self._bytes = 0

    def write(self, snapshot_id: str, snapshot: bytes) -> Path:
        path = path_of(self.folder, snapshot_id)
        with self._lock:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(path, len(snapshot))
            _write_whole(path, snapshot)
            self._sizes[path] = len(snapshot)
            self._bytes += len(snapshot)
        return path

    def _make_room(self, path: Path, size: int) -> None:
        if not self._sizes:
            self._sizes.update((path, size) for _, path, size in sorted(self._existing()))
            self._bytes = sum(self._sizes.values())
        self._bytes -= self._sizes.pop(path, 0)
        while self._sizes and (len(self._sizes) >= FILES_MAX or self._bytes + size > BYTES_MAX):
            oldest, freed = self._sizes.popitem(last=False)
            self._bytes -= freed
            with suppress(OSError):
                oldest.unlink()

    def _existing(self) -> list[tuple[float, Path, int]]:
        found = []
        for entry in os.scandir(self.folder):
            with suppress(OSError):
                if _OURS.fullmatch(entry.name):
                    found.append((entry.stat().st_mtime, Path(entry.path), entry.stat().st_size))
        return found


def _write_whole(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(".tmp", ".snapshot-", path.parent)  # Mode 0600.
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        raise
