"""Which processes are the agent. A script that starts one may go on to other work after it."""

import os
import time
from contextlib import suppress

import psutil

from agents_sdk.lowlevel.coding import agent_index, program_of
from session_watchdog.supervisor.coding.command_lines import CommandLine
from session_watchdog.supervisor.tree import Tree, is_alive

# An agent's last lines may still be on their way when it has exited.
_LAST_LINES_SECONDS = 0.5
_LOOK_SECONDS = 0.5


def _line_of(process: psutil.Process, program: str) -> CommandLine | None:
    with suppress(psutil.Error):
        words = process.cmdline()
        index = agent_index(words)
        if index is None or program_of(words[index]) != program:
            return None
        # Not a target, as in `make claude`.
        if index == 0 or os.path.isfile(os.path.join(process.cwd(), words[index])):
            return CommandLine(program, words[: index + 1], words[index + 1 :])
    return None


def _is_as_typed(typed: CommandLine, found: CommandLine | None) -> bool:
    if found and any(found.arguments):
        return typed.is_first or typed.arguments == found.arguments
    # It runs elsewhere, or has overwritten its arguments with a title.
    return typed.is_first or typed.asks_for_lines


def _has_run_others(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        times = process.cpu_times()
        return times.children_user + times.children_system > 0
    return False


class AgentProcesses:
    """Made at the agent's first line. `typed` is what the command line of `run` says of it."""

    def __init__(self, tree: Tree, program: str, typed: CommandLine | None) -> None:
        self._tree, members = tree, tree.members()
        named = {each: line for each in members if (line := _line_of(each, program))}
        # A script may bear the agent's name, but is seldom given the format as an argument.
        lines = {each: line for each, line in named.items() if line.asks_for_lines} or {
            each: line for each, line in named.items() if line.is_first or not _has_run_others(each)
        }
        self.own = own = list(lines)
        """A launcher comes first."""
        # Under another name, or in a container, it may be any of them.
        self._processes = own[:1] or members
        self.is_known = bool(own)
        self.is_in_script = bool(own) and own[0].pid != tree.pid
        line = lines[own[0]] if own else None
        self.is_as_typed = bool(typed and typed.program == program and _is_as_typed(typed, line))
        """Whether nothing in front of it does more than pass its arguments on."""
        self.takes_more_prompts = bool(line and line.takes_more_prompts)
        self._may_print_a_log = not own and any(map(_has_run_others, members))
        self._seen_at = time.monotonic()
        self._is_finished, self._look_at, self._cpu = False, 0.0, 0.0

    def are_there(self) -> bool:
        return all(map(is_alive, self._processes))

    def lingers(self) -> bool:
        """After its result. What only passed an agent's lines on may have its own work to do."""
        if not self.is_known and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            members = self._tree.members()
            self._is_finished = len(members) == 1 and (
                self.is_as_typed or (not self._may_print_a_log and self._is_idle(members[0]))
            )
        return self.are_there() and (self.is_known or self._is_finished)

    def _is_idle(self, process: psutil.Process) -> bool:
        """Not if it computes, or holds a connection, as ssh and docker do."""
        with suppress(psutil.Error):
            before, self._cpu = self._cpu, sum(process.cpu_times()[:2])
            return self._cpu == before and all(e.fd <= 2 for e in process.net_connections("all"))
        return False

    def has_left(self) -> bool:
        if any(map(is_alive, self._processes)):
            self._seen_at = time.monotonic()
        return time.monotonic() > self._seen_at + _LAST_LINES_SECONDS
