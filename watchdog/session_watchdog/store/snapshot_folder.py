"""The folder of exported snapshots. All of this blocks, so the daemon calls it on a thread."""

import os
import random
import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records

FILES_MAX = 20_000
BYTES_MAX = 1 << 30

_NAME = "snapshot-{}.json"
_OURS = re.compile(r"snapshot-[0-9A-Za-z]{1,64}\.json|\.snapshot-\w+\.tmp")
_random = random.Random()


def path_of(folder: Path, snapshot_id: str) -> Path:
    """The id is letters and digits, so nothing that an agent chose can steer the name."""
    return folder / _NAME.format(snapshot_id)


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
        self._start = os.path.join(self.folder, "")
        # Each namespace's exporter writes from a thread of its own.
        self._lock = threading.Lock()
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._bytes = 0

    def write(self, snapshot_id: str, snapshot: bytes) -> str:
        """Returns the file's path."""
        path = self._start + _NAME.format(snapshot_id)
        with self._lock:
            try:
                self._store(path, snapshot)
            except FileNotFoundError:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._store(path, snapshot)
        return path

    def _store(self, path: str, snapshot: bytes) -> None:
        self._make_room(path, len(snapshot))
        _write_whole(path, snapshot, f"{self._start}.snapshot-{_random.getrandbits(64):x}.tmp")
        self._sizes[path] = len(snapshot)
        self._bytes += len(snapshot)

    def _make_room(self, path: str, size: int) -> None:
        if not self._sizes:
            self._sizes.update((path, size) for _, path, size in sorted(self._existing()))
            self._bytes = sum(self._sizes.values())
        self._bytes -= self._sizes.pop(path, 0)
        while self._sizes and (len(self._sizes) >= FILES_MAX or self._bytes + size > BYTES_MAX):
            oldest, freed = self._sizes.popitem(last=False)
            self._bytes -= freed
            with suppress(OSError):
                os.unlink(oldest)

    def _existing(self) -> list[tuple[float, str, int]]:
        found = []
        for entry in os.scandir(self.folder):
            with suppress(OSError):
                if _OURS.fullmatch(entry.name):
                    found.append((entry.stat().st_mtime, entry.path, entry.stat().st_size))
        return found


def _write_whole(path: str, content: bytes, temporary: str) -> None:
    """Makes only four system calls, since after each the thread waits for a busy loop's GIL."""
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        try:
            while content:
                content = content[os.write(descriptor, content) :]
        finally:
            os.close(descriptor)
        os.replace(temporary, path)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        raise
