"""What a `Watchdog` was told, as its keeper needs it."""

import os
import socket
from dataclasses import dataclass

from agents_sdk.wire import Json

BEATS_A_LEASE = 5


@dataclass(frozen=True)
class Settings:
    service: str
    silence_limit: float
    """What `Watchdog` calls `lease`: how long after its last beat the process is silent."""
    abort_grace: float
    interrupt: bool

    @property
    def hello(self) -> Json:
        return {
            "service": self.service,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "leaseMs": round(self.silence_limit * 1000),
        }
