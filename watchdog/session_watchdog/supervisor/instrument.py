"""`run --instrument`: loads the SDK into the command's Pythons, and tracks their aborts."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import redis

import agents_sdk
from agents_sdk.wire import Json

_SHARE_SECONDS = 0.5


class Instrumented:
    def __init__(self, folder: Path, plan: Json, say: Callable[[str], None]) -> None:
        self._folder = folder
        self._say = say
        self.aborted: set[int] = set()
        """The processes whose own session was aborted."""
        self._has_new_output, self._share_at = False, 0.0
        (folder / "aborted").mkdir(parents=True)
        (folder / "holders").mkdir()
        (folder / "plan.json").write_text(json.dumps(plan))
        shutil.copy(Path(__file__).with_name("site_hook.py"), folder / "sitecustomize.py")
        for package in (agents_sdk, redis):
            (folder / f"home-of-{package.__name__}").symlink_to(Path(package.__path__[0]).parent)

    @property
    def environment(self) -> dict[str, str]:
        paths = str(self._folder), os.environ.get("PYTHONPATH")
        return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def review(self) -> None:
        for path in (self._folder / "aborted").glob("[0-9]*"):
            if (pid := int(path.name)) not in self.aborted:
                self.aborted.add(pid)
                self._say(f"The program's {path.read_text(errors='replace')}.")

    def share_output(self, last_lines: Callable[[], list[str]], now: float) -> None:
        """A program takes its own snapshots, and cannot see what it has printed."""
        if self._has_new_output and now >= self._share_at and any(self._folder.glob("holders/*")):
            self._has_new_output, self._share_at = False, now + _SHARE_SECONDS
            draft = self._folder / "output-draft"
            with suppress(OSError):
                draft.write_text("".join(f"{each}\n" for each in last_lines()))
                draft.rename(self._folder / "output")

    def note_output(self) -> None:
        self._has_new_output = True

    def has_opened(self, holder: str) -> bool:
        """Whether this holder's session was opened by `--instrument`, and not by the program."""
        return os.path.exists(self._folder / "holders" / holder)

    def trouble(self, living: Collection[int]) -> str | None:
        """The session is the whole process, so its abort has worked only once that has ended."""
        pid = min(self.aborted.intersection(living), default=None)
        return None if pid is None else f"process {pid} outlives its abort"
