"""What a process tells a liveness probe, and where `session-watchdog probe` finds it.

Each keeper listens on an abstract Unix socket, which needs no file and goes when its process does.
It answers a connection with its `Vitals` as JSON, and reads nothing. Redis has no part in this.
"""

import os
from dataclasses import dataclass
from typing import NamedTuple, Self

from agents_sdk.wire import derived_id

# The smallest default thread pool has five threads.
MAX_LEAKED_THREADS_DEFAULT = 4
_PREFIX = "session-watchdog"


@dataclass(frozen=True)
class Vitals:
    service: str
    dead_loop_seconds: float
    """How long an event loop has been dead, or 0."""
    leaked_threads: int
    has_lost_main_thread: bool

    def problems(self, max_leaked_threads: float) -> list[str]:
        found = []
        if self.dead_loop_seconds:
            found.append(f"An event loop has run nothing for {self.dead_loop_seconds:.0f} s.")
        if self.has_lost_main_thread:
            found.append("The main thread is stuck in a session whose abort has failed.")
        if self.leaked_threads > max_leaked_threads:
            found.append(
                f"Failed aborts have leaked {self.leaked_threads} of its threads,"
                f" and the limit is {max_leaked_threads:.0f}."
            )
        return found


class Address(NamedTuple):
    """It says whose it is, since a frozen process cannot."""

    container: str
    uid: str
    pid: str
    service_digest: str
    holder: str

    @classmethod
    def of_this_process(cls, service: str, holder: str) -> Self:
        # The containers of a pod share their sockets, but not their process ids.
        container = os.stat("/proc/self/ns/pid").st_ino
        return cls(str(container), str(os.geteuid()), str(os.getpid()), derived_id(service), holder)

    @classmethod
    def parse(cls, listed: str) -> Self | None:
        """From the last column of /proc/net/unix."""
        prefix, *parts = listed.split("/")
        is_ours = (
            prefix == f"@{_PREFIX}" and len(parts) == len(cls._fields) and parts[2].isdecimal()
        )
        return cls(*parts) if is_ours else None

    @property
    def name(self) -> str:
        return "/".join((f"\0{_PREFIX}", *self))
