"""A server process that cannot outlive its parent."""

import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from session_watchdog.util.text import printable

START_SECONDS_MAX = 60
STOP_SECONDS_MAX = 10
_POLL_SECONDS = 0.01

# The shell becomes the server, and leaves behind a watcher that reads a pipe from us. However we
# end, the kernel closes that pipe. The watcher signals its own group, whose id cannot be reused.
# It is forked twice, so that the program does not find a child that it never started.
_STOP_WITH_PARENT = f"""
exec 3<&0 </dev/null
( (
  trap '' TERM
  read -r _ <&3
  kill -s TERM 0
  kill -s CONT 0
  waited=0
  while kill -0 $$ && [ $((waited += 1)) -le {STOP_SECONDS_MAX} ]; do sleep 1; done
  kill -s KILL 0
) >/dev/null 2>&1 & )
exec "$@" 3<&-
"""


class EmbeddedError(Exception):
    """Its message can be shown to the user as it is."""


def try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def claim_log(path: Path) -> IO[bytes]:
    """Opens and locks a server's log. This waits for an earlier server that is still stopping."""
    log = path.open("ab")
    if not _wait_until(lambda: try_lock(log), STOP_SECONDS_MAX + 5):
        log.close()
        raise EmbeddedError(
            f"A server from an earlier run still writes to {printable(path)}, so a new one cannot"
            " start. Stop that process and try again."
        )
    log.truncate(0)
    return log


class Child:
    def __init__(self, name: str, command: list[str], log: IO[bytes]) -> None:
        self._name = name
        self._log_path = Path(log.name)
        # Both servers would notify systemd in the daemon's name if they found its socket.
        environment = {key: value for key, value in os.environ.items() if key != "NOTIFY_SOCKET"}
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _STOP_WITH_PARENT, "session-watchdog-tether", *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=self._log_path.parent,
            env=environment | {"PATH": os.defpath},
            # Ctrl-C must not reach it while the daemon still has a lead to resign.
            start_new_session=True,
        )
        self.pid = self._process.pid

    @property
    def log(self) -> str:
        with suppress(OSError):
            return self._log_path.read_text(errors="replace")
        return ""

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        if not _wait_until(lambda: bool(self.problem()) or is_ready(), START_SECONDS_MAX):
            raise EmbeddedError(
                f"The private {self._name} did not answer within {START_SECONDS_MAX} s."
                f" Read {printable(self._log_path)} for the cause, and try again."
            )
        if problem := self.problem():
            raise EmbeddedError(problem)

    def problem(self) -> str | None:
        status = self._process.poll()
        if status is None:
            return None
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        last_lines = "".join(f"\n  {printable(line)}" for line in self.log.splitlines()[-3:])
        return (
            f"The private {self._name} {how}, so nothing is being watched. Mend what"
            f" {printable(self._log_path)} says, if anything, and start again.{last_lines}"
        )

    def stop(self) -> None:
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)
        _wait_until(lambda: self._process.poll() is not None, STOP_SECONDS_MAX)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.communicate()
