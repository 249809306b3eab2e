"""What a process and the `session-watchdog run` above it say to each other, on a Unix socket.

The process sends a `Pulse` as one line of JSON. The supervisor sends single bytes, each followed by
SIGURG. Both are on one host, so times are readings of `time.monotonic()`.
"""

import ctypes
import socket
import struct
import sys
from dataclasses import dataclass

SOCKET_VARIABLE = "SESSION_WATCHDOG_SUPERVISOR"
DEFAULT_IDLE_VARIABLE = "SESSION_WATCHDOG_DEFAULT_IDLE"
"""Set if `run` was given no `--idle`, so that a model call may outlast the default."""
VERSION = 1

LOOK = b"l"
"""Let the keeper catch up, since the freeze may have begun before it filed the session."""
INTERRUPT = b"i"
"""Blame the main thread's session if it is past its limit, and raise its abort if one comes."""

_PR_SET_PTRACER = 0x59616D61
_MACOS_PEER_PID = 0, 2


@dataclass(frozen=True)
class Pulse:
    v: int
    holder: str
    lease: float
    progress_at: float = 0.0
    excused_until: float = 0.0
    """The end of the longest declared wait, or step with a limit of its own."""
    observe: bool = False
    """Every open session is only observed."""
    abort_failed: bool = False
    owns_signal: bool = False
    limit_at: float | None = None
    """When the main thread's session is past its own limit."""
    main_runs: tuple[int, ...] = ()
    answered: int = 0
    """How many of the supervisor's bytes the process has answered, and then carried on."""
    closed: bool = False
    enforces_offline: bool = False
    """Once its keeper can run, it needs no daemon for a verdict."""


def peer_pid(connection: socket.socket) -> int:
    """As the kernel knows it, so the peer cannot claim another's."""
    if sys.platform == "darwin":
        return connection.getsockopt(*_MACOS_PEER_PID)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])


def prctl(option: int, value: int) -> None:
    """Each use only improves matters, so it is no error if the kernel lacks the option."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def allow_tracer(pid: int) -> None:
    """Under Yama only ancestors may read our stacks, and the supervisor's py-spy is none."""
    prctl(_PR_SET_PTRACER, pid)
