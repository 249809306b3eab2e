"""The Session Watchdog client: wrap agent work in a session, and a hang in it is found and freed.

Importing this package starts no thread, opens no socket and configures no logging.
"""

from agents_sdk._errors import SessionAborted, StallWarning, StepStalled
from agents_sdk._keeper.beating.health import Health
from agents_sdk._model.budget import Budget, Price, Tally
from agents_sdk._session.session import Session, current_session
from agents_sdk._watchdog import Watchdog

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
