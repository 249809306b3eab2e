"""Stops a job in a process pool's worker, and leaves the worker and its pool alive.

The parent does not know which worker has the job, so it leaves a note under the job's token. The
worker looks out for that, and then stops the job as it would a call whose time has run out.
"""

import json
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from agents_sdk._abort import main_thread
from agents_sdk._errors import SessionAborted
from agents_sdk._runtime.pools import worker_pids


def note_of(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"session-watchdog-job-{token}")


def interrupt(token: str, executor: object, error: Exception) -> None:
    note = note_of(token)
    if not note.exists():
        with suppress(OSError):
            with tempfile.NamedTemporaryFile("w", delete=False) as draft:
                json.dump(error.args, draft)
            os.replace(draft.name, note)
        return
    # A job that holds the GIL, as a regex does, keeps its worker from looking.
    for pid in worker_pids(executor) if main_thread.SIGNAL else ():
        with suppress(OSError):
            os.kill(pid, signal.SIGURG)


def error_in(note: Path) -> SessionAborted:
    return SessionAborted(*json.loads(note.read_bytes()))


def withdraw(token: str) -> None:
    with suppress(OSError):
        note_of(token).unlink()
