"""The command's tree of processes, as the subject of a session."""

from dataclasses import dataclass

from session_watchdog.supervisor.snapshot import View
from session_watchdog.supervisor.tree import Tree


@dataclass(frozen=True)
class Command:
    tree: Tree

    @property
    def pid(self) -> int:
        return self.tree.pid

    def view(self) -> View:
        return View(self.tree)
