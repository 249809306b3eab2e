"""One `Watchdog` in a supervised process, as its pulses (status lines on a socket) describe it."""

import fcntl
import math
import os
import signal
import socket
import struct
import sys
from contextlib import suppress

import psutil

from agents_sdk.lowlevel import read_proc
from agents_sdk.wire import supervision
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from agents_sdk.wire.supervision import Pulse
from session_watchdog.supervisor.tree import Tree, send

_LINE_BYTES_MAX = 1 << 14
_READ_BYTES = 1 << 20
_LOOK_AFTER_SECONDS = 0.25
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")
_STAT_EXIT_CODE = 49


class Descendant:
    def __init__(self, connection: socket.socket, process: psutil.Process, now: float) -> None:
        self.connection = connection
        self.process = process
        self.pulse: Pulse | None = None
        self.heard_at = now
        self.paused = 0.0
        """How long it has been suspended since its last pulse. That time is not held against it."""
        self._partial = b""
        self._orders = 0
        self._interrupted_after: Pulse | None = None
        self._pidfd: int | None = None
        if sys.platform == "linux":
            with suppress(OSError, AttributeError):
                self._pidfd = os.pidfd_open(process.pid)

    def read(self, now: float) -> bool:
        """Returns whether more may come."""
        try:
            data = self.connection.recv(_READ_BYTES)
        except BlockingIOError:
            return True
        except OSError:
            return False
        *lines, self._partial = (self._partial + data).split(b"\n")
        if lines:
            try:
                self.pulse = _parse(lines[-1])
            except BadRecord:
                self.pulse = None
                return False
            self.heard_at, self.paused = now, 0.0
        return bool(data) and len(self._partial) <= _LINE_BYTES_MAX

    def is_quiet(self, now: float) -> bool:
        lease = self.pulse.lease if self.pulse else math.inf
        return now - self.heard_at >= min(_LOOK_AFTER_SECONDS, max(lease / 2, 0.1))

    def silent_for(self, now: float) -> float:
        """Negative until its lease has run out."""
        return now - self.heard_at - (self.pulse.lease if self.pulse else math.inf)

    def state(self) -> str | None:
        """The scheduler state of its main thread."""
        with suppress(psutil.Error):
            return self.process.status()
        return None

    def request_stack(self) -> None:
        """Asks a frozen process to record its stack: once for each freeze, and only while it
        computes, since the signal would cut a system call short."""
        # The code that follows an abort may freeze again before the keeper has had a turn.
        follows_interrupt = (before := self._interrupted_after) and before is not self.pulse
        is_new = follows_interrupt or (self.pulse and self.pulse.answered == self._orders)
        if is_new and self.state() == psutil.STATUS_RUNNING:
            self.order(supervision.LOOK)

    def order(self, what: bytes) -> None:
        if self.pulse is not None and self.pulse.owns_signal:
            self._interrupted_after = self.pulse if what == supervision.INTERRUPT else None
            with suppress(OSError):
                self._orders += self.connection.send(what)
                send([self.process], signal.SIGURG)

    def status(self, tree: Tree) -> int | None:
        """How it ended, as `Popen.returncode` would have it, if that can be known yet."""
        pid = self.process.pid
        if (status := tree.ends.get(pid)) is not None:
            return status
        # Another process is its parent. Until that reaps it, /proc knows; from then on, Linux 6.15.
        fields = read_proc(f"{pid}/stat").rpartition(")")[2].split()
        if len(fields) > _STAT_EXIT_CODE and fields[0] == "Z" and self.process.is_running():
            return os.waitstatus_to_exitcode(int(fields[_STAT_EXIT_CODE]))
        if self._pidfd is not None:
            with suppress(OSError):
                request = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
                known, code = _PIDFD_INFO.unpack(fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, request))
                if known & _PIDFD_INFO_EXIT:
                    return os.waitstatus_to_exitcode(code)
        return None

    def close(self) -> None:
        self.connection.close()
        if self._pidfd is not None:
            os.close(self._pidfd)


def _parse(line: bytes) -> Pulse:
    facts = records.decode(line)
    if facts.get("v") != supervision.VERSION:
        raise BadRecord("it is in another version")

    def seconds(name: str) -> float:
        value = facts.get(name)
        if not isinstance(value, int | float) or not abs(value) < 1e18:
            raise BadRecord(f"`{name}` is not a time")
        return float(value)

    return Pulse(
        supervision.VERSION,
        records.token(records.required(facts, "holder", str), "holder"),
        seconds("lease"),
        seconds("progress_at"),
        seconds("excused_until"),
        observe=records.required(facts, "observe", bool),
        abort_failed=records.required(facts, "abort_failed", bool),
        owns_signal=records.required(facts, "owns_signal", bool),
        limit_at=None if facts.get("limit_at") is None else seconds("limit_at"),
        main_runs=tuple(records.each(facts, "main_runs", int)),
        answered=records.required(facts, "answered", int),
        closed=records.required(facts, "closed", bool),
        enforces_offline=records.optional(facts, "enforces_offline", bool) or False,
    )
