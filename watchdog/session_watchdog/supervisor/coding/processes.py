"""Which processes are the agent. A script that starts one may go on to other work after it."""

import time
from contextlib import suppress

import psutil

from session_watchdog.supervisor.coding.command_lines import CommandLine, program_of
from session_watchdog.supervisor.tree import Tree, is_alive

# An agent's last lines may still be on their way when it has exited.
_LAST_LINES_SECONDS = 0.5
_LOOK_SECONDS = 0.5


def _runs(words: list[str], program: str) -> bool:
    """The program, or its interpreter and then the program."""
    return program in map(program_of, [each for each in words if not each.startswith("-")][:2])


class AgentProcesses:
    """Made at the agent's first line."""

    def __init__(self, tree: Tree, program: str) -> None:
        self._tree, commands = tree, {}
        for each in tree.members():
            with suppress(psutil.Error):
                commands[each] = each.cmdline()
        named = [each for each, words in commands.items() if _runs(words, program)]
        # Under another name, or in a container, it may be any of them.
        self._processes = named[:1] or list(commands)
        self.own = named
        """A launcher comes first."""
        self.is_known = bool(named)
        self.is_in_script = bool(named) and named[0].pid != tree.pid
        line = CommandLine.find(commands[named[0]]) if named else None
        self.takes_more_prompts = bool(line and line.takes_more_prompts)
        self._seen_at = time.monotonic()
        self._is_alone, self._look_at = False, 0.0

    def are_there(self) -> bool:
        return all(map(is_alive, self._processes))

    def lingers(self) -> bool:
        """After its result. A script that only printed an agent's log has other children now."""
        if not self.is_known and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            self._is_alone = len(self._tree.members()) == 1
        return self.are_there() and (self.is_known or self._is_alone)

    def has_left(self) -> bool:
        if any(map(is_alive, self._processes)):
            self._seen_at = time.monotonic()
        return time.monotonic() > self._seen_at + _LAST_LINES_SECONDS
