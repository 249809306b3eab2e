"""The Session Watchdog client: wrap agent work in a session, and a hang in it is found and freed.

Importing this package starts no thread, opens no socket and configures no logging.
"""

import importlib

# Type checkers know the name, and importing `typing` would cost more than all the rest here.
TYPE_CHECKING = False

_MODULES = {
    "Budget": "_model.budget",
    "Health": "_keeper.beating.health",
    "Price": "_model.budget",
    "Session": "_session.session",
    "SessionAborted": "_errors",
    "StallWarning": "_errors",
    "StepStalled": "_errors",
    "Tally": "_model.budget",
    "Watchdog": "_watchdog",
    "current_session": "_session.session",
}
_PARTS = "asgi", "guard", "integrations", "lowlevel", "probe", "testing", "wire", "workflow", "wsgi"

__all__ = [
    "Budget",
    "Health",
    "Price",
    "Session",
    "SessionAborted",
    "StallWarning",
    "StepStalled",
    "Tally",
    "Watchdog",
    "current_session",
]

if TYPE_CHECKING:
    from agents_sdk._errors import SessionAborted, StallWarning, StepStalled
    from agents_sdk._keeper.beating.health import Health
    from agents_sdk._model.budget import Budget, Price, Tally
    from agents_sdk._session.session import Session, current_session
    from agents_sdk._watchdog import Watchdog
else:

    def __getattr__(name: str) -> object:
        """`Watchdog` brings in all the others, so nothing is left to import inside a session."""
        if name in _PARTS:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        globals()[name] = found = getattr(module, name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
