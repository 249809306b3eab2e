"""Receives the signals meant for the command, and exits the way the command did."""

import os
import resource
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_TAKEN = ENDING | {
    signal.SIGABRT, signal.SIGALRM, signal.SIGCHLD, signal.SIGCONT, signal.SIGTSTP,
    signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH,
}  # fmt: skip
_KEYS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP}
_SI_KERNEL = 0x80


def block() -> set[int]:
    """Blocks the signals in this and later threads, for `listen`. Returns the former mask."""
    # With SIGCHLD ignored, the kernel would throw the command's status away.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN))


def listen(deliver: Callable[[int, bool], None]) -> None:
    """Calls `deliver(number, typed)`. A signal typed on the terminal has reached the command."""

    def wait() -> None:
        while True:
            if sys.platform == "darwin":
                number = signal.sigwait(_TAKEN)
                deliver(number, number in _KEYS and _is_in_foreground())
            else:
                info = signal.sigwaitinfo(_TAKEN)
                deliver(info.si_signo, info.si_signo in _KEYS and info.si_code == _SI_KERNEL)

    threading.Thread(target=wait, daemon=True).start()


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def suspend() -> None:
    """Returns once continued."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})


def name_of(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"


def exit_like(status: int) -> NoReturn:
    """A negative status is a signal. Shells and systemd tell that from an exit with 128 + n."""
    if status < 0:
        # A core of ours would overwrite the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    os._exit(128 - status if status < 0 else status)
