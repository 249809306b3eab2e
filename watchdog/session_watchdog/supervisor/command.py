"""The command's tree of processes, as the subject of a session."""

from dataclasses import dataclass

import psutil

from session_watchdog.supervisor.coding.supervision import CodingAgent
from session_watchdog.supervisor.snapshot import View
from session_watchdog.supervisor.tree import Tree


@dataclass(frozen=True)
class Command:
    tree: Tree
    agent: CodingAgent

    @property
    def pid(self) -> int:
        return self.tree.pid

    def view(self, process: psutil.Process | None = None) -> View:
        return View(self.tree, process, self.agent.follower.last_lines(), self.agent.is_there)

    def can_resume(self) -> bool:
        return self.agent.can_resume()
