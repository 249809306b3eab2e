"""Passes the command's output on, and shows it to whoever follows it."""

import fcntl
import math
import os
import select
import subprocess
import termios
import threading
import time
import tty
from collections.abc import Callable
from contextlib import suppress

_READ_BYTES = 1 << 16
# More than a pipe or a terminal buffers, so anything past it comes from a background process.
_DRAIN_BYTES_MAX = 1 << 20
_POLL_SECONDS = 0.05
_OUTPUT_FLAGS = 1

_OnOutput = Callable[[bytes], None]


class Channel:
    """One stream, from the command's end, `inlet`, to our own descriptor, `target`."""

    def __init__(self, target: int, as_terminal: bool) -> None:
        self._target = target
        self._source, self.inlet = os.openpty() if as_terminal else os.pipe()
        self._modes: list[object] | None = None
        self._has_changed_modes = False
        self._lock = threading.Lock()
        self._drain_bytes: int | None = None
        self._is_open = True
        self.busy_since = math.inf
        """While it is passing output on, and so reads no more."""
        self.is_done = False
        if as_terminal and os.isatty(target):
            self._original_modes = termios.tcgetattr(target)
            termios.tcsetattr(self.inlet, termios.TCSANOW, self._original_modes)
            self._modes = termios.tcgetattr(self.inlet)
            self.resize()
        elif as_terminal:
            tty.setraw(self.inlet)

    def start(self, on_output: _OnOutput, on_failure: Callable[[OSError], None]) -> None:
        threading.Thread(target=self._pump, args=(on_output, on_failure), daemon=True).start()

    def close_inlet(self) -> None:
        """No more commands will be started."""
        os.close(self.inlet)

    def resize(self) -> bool:
        """Returns whether there was a size to pass on."""
        with self._lock, suppress(OSError):
            if self._modes is not None and self._is_open:
                size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
                return True
        return False

    def drain(self) -> None:
        """The command has ended: `is_done` follows once what it wrote has been passed on."""
        self._drain_bytes = _DRAIN_BYTES_MAX

    def hand_over(self) -> None:
        """Leaves a `cat` running, so that the command's background processes can still print."""
        if self._is_open:
            with suppress(OSError):
                subprocess.Popen(
                    ["cat"], stdin=self._source, stdout=self._target, stderr=subprocess.DEVNULL
                )

    def restore_terminal(self) -> None:
        """Restores the terminal's modes, for a command that was stopped before it could."""
        if self._has_changed_modes:
            with suppress(termios.error):
                termios.tcsetattr(self._target, termios.TCSANOW, self._original_modes)

    def _pump(self, on_output: _OnOutput, on_failure: Callable[[OSError], None]) -> None:
        try:
            while self._drain_bytes is None or self._drain_bytes > 0:
                was_draining = self._drain_bytes is not None
                wait = 0 if was_draining else _POLL_SECONDS
                is_ready = select.select([self._source], [], [], wait)[0]
                doubles_returns = self._mirror_modes()
                if not is_ready:
                    if was_draining:
                        break
                    continue
                if not (data := self._read()):
                    self._close()
                    break
                self.busy_since = time.monotonic()
                self._write(data.replace(b"\r\n", b"\n") if doubles_returns else data)
                on_output(data)
                self.busy_since = math.inf
                if self._drain_bytes is not None:
                    self._drain_bytes -= len(data)
        except OSError as error:
            on_failure(error)
            self._close()
        finally:
            self.busy_since, self.is_done = math.inf, True

    def _read(self) -> bytes:
        try:
            return os.read(self._source, _READ_BYTES)
        except OSError:  # A pseudo-terminal's way to say that its last writer has gone.
            return b""

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._target, rest) :]
            except BlockingIOError:
                select.select([], [self._target], [])

    def _mirror_modes(self) -> bool:
        """curses sets the modes on its output, and expects them on the keyboard.

        Returns whether our terminal adds a return to each newline, as the real one will again.
        """
        if self._modes is None:
            return False
        with suppress(termios.error):
            modes = termios.tcgetattr(self._source)
            if modes != self._modes:
                self._modes, self._has_changed_modes = modes, True
                termios.tcsetattr(self._target, termios.TCSANOW, modes)
            adds_return = termios.OPOST | termios.ONLCR
            return bool(modes[_OUTPUT_FLAGS] & adds_return == adds_return)
        return False

    def _close(self) -> None:
        with self._lock:
            self._is_open = False
            os.close(self._source)


def open_channels(pty: bool) -> list[Channel]:
    """For stdout, and for stderr unless both go to one place, where their order must be kept."""
    # C's stdio holds its output back unless that goes to a terminal, but never holds stderr.
    stdout = Channel(1, pty)
    if os.path.sameopenfile(1, 2):
        return [stdout]
    return [stdout, Channel(2, pty and os.isatty(2))]
