"""The Session Watchdog daemon and its command line, and `subscribe` for following its alerts."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from session_watchdog.subscriber.event import Event
    from session_watchdog.subscriber.subscription import subscribe

__all__ = ["Event", "subscribe"]

_MODULES = {"Event": "event", "subscribe": "subscription"}


def __getattr__(name: str) -> object:
    """Every command imports this package, and most of them need no MQTT client."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.subscriber.{_MODULES[name]}"), name)
