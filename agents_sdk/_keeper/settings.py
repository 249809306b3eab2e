"""What a `Watchdog` was told, as its keeper needs it."""

import os
import socket
from dataclasses import dataclass

from agents_sdk.wire import Json


@dataclass(frozen=True)
class Settings:
    service: str
    lease: float
    abort_grace: float
    interrupt: bool

    @property
    def hello(self) -> Json:
        return {
            "service": self.service,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "leaseMs": round(self.lease * 1000),
        }
