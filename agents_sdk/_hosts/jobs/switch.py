"""Which job queues are watched. Each is the process's, and the latest call decides how."""

import importlib
import importlib.util
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agents_sdk._hosts.jobs.sessions import Host, Jobs
from agents_sdk._hosts.templates import ByName, Opener

NAMES = "celery", "rq", "dramatiq", "arq"

_on: dict[str, Host] = {}


def turn_on(
    watchdog: Opener,
    names: Sequence[str],
    by_name: ByName | None,
    exclude: Iterable[str],
    options: Mapping[str, Any],
) -> None:
    choices = ", ".join(map(repr, NAMES))
    if not names:
        raise TypeError(f"watch_jobs() was given no job queue. Name any of {choices}.")
    for name in names:
        if name not in NAMES:
            raise ValueError(f"{reprlib.repr(name)} is not a job queue. Name any of {choices}.")
        if importlib.util.find_spec(name) is None:
            raise ModuleNotFoundError(
                f"{name}'s jobs cannot be watched, since it is not installed. Install it.",
                name=name,
            )
    jobs = Jobs(watchdog, by_name, exclude, options)
    for name in names:
        host: Host = importlib.import_module(f"{__package__}.{name}").HOST
        host.hook()
        host.jobs, _on[name] = jobs, host


def turn_off(watchdog: Opener) -> None:
    for name, host in list(_on.items()):
        if host.jobs is not None and host.jobs.watchdog is watchdog:
            host.jobs = None
            host.patches.undo()
            del _on[name]
