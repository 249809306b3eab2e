"""The command and all that it started. Nothing else is ever inspected or signalled."""

import os
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import psutil

from agents_sdk.wire.supervision import allow_tracer, prctl

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class Tree:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdout: int,
        stderr: int,
        signal_mask: Iterable[int],
    ) -> None:
        self._environment, self._signal_mask = environment, signal_mask
        self._stdout, self._stderr = stdout, stderr
        self._root = psutil.Process()
        # After `exec`, a shell's background jobs are our children without being the command's.
        self._unrelated = set(self._root.children())
        self.helpers: set[int] = set()
        """Our own children that are no part of the command."""
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self.ends: dict[int, int | None] = {}
        """How the processes of interest ended, as `Popen.returncode` would have it."""
        self.start(command, stdin=None)

    def start(self, command: Sequence[str], stdin: int | None) -> None:
        """From the main thread. It may be called again once the whole tree has ended."""
        supervisor = os.getpid()

        # It runs after a fork, so it must take no lock that another thread may have held.
        def prepare() -> None:
            allow_tracer(supervisor)
            prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._signal_mask)

        # It stays in our process group, so the terminal and job control treat it as they treat us.
        self._command = subprocess.Popen(
            command,
            env=self._environment,
            stdin=stdin,
            stdout=self._stdout,
            stderr=self._stderr,
            close_fds=False,
            preexec_fn=prepare,
        )
        self.pid = self._command.pid
        self.is_stopped = False

    @property
    def status(self) -> int | None:
        return self._command.returncode

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = found
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    if pid == self.pid:
                        self.is_stopped = os.WIFSTOPPED(status)
                    continue
                if pid in self.ends:
                    self.ends[pid] = os.waitstatus_to_exitcode(status)
                if pid == self.pid and self.status is None:
                    self._command.returncode = os.waitstatus_to_exitcode(status)

    def members(self) -> list[psutil.Process]:
        """The living ones, oldest first."""
        unrelated = set(self._unrelated)
        for each in self._unrelated:
            with suppress(psutil.Error):
                unrelated.update(each.children(recursive=True))
        found = [
            each
            for each in self._root.children(recursive=True)
            if each not in unrelated and each.pid not in self.helpers and is_alive(each)
        ]
        return sorted(found, key=lambda each: (each.create_time(), each.pid))

    def member(self, pid: int) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            parents = process.parents()
            if self._root in parents and self._unrelated.isdisjoint([process, *parents]):
                return process
        return None

    def forward(self, number: int) -> None:
        """To the command, or to what it left behind."""
        if self.status is None:
            with suppress(OSError):
                os.kill(self.pid, number)
        else:
            send(self.members(), number)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A process whose main thread has exited looks like a zombie while its other threads run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    return False


def send(processes: Iterable[psutil.Process], number: int) -> None:
    """psutil refuses to signal a pid that has passed to another process."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
