"""The command's tree of processes, as the subject of a session."""

from dataclasses import dataclass

import psutil

from session_watchdog.supervisor.coding import summaries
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
        follower = self.agent.follower
        words = summaries.of_command if follower.program else list
        return View(self.tree, process, follower.last_lines(), words)

    def can_resume(self) -> bool:
        return self.agent.can_resume()
