"""Cases that cross the libraries. They share one process, since importing those takes seconds."""

# ruff: noqa: E402
import asyncio
import importlib

from agents_sdk._session import session

# Stands for the 300 s of a session that sets no limit.
session.IDLE_DEFAULT = 2.0
for options in session._DEFAULTS.values():
    options.idle = session.IDLE_DEFAULT

import bare_and_watched
from harness import run_all, wd

bare = bare_and_watched.observe_all()
wd.instrument()
with wd.session("watched", idle=600):
    watched = bare_and_watched.observe_all()

import conversations  # noqa: F401
import healthy_waits  # noqa: F401

from agents_sdk._runtime.imports import exists
from agents_sdk.integrations._calls.hooks import version_of
from agents_sdk.integrations._switch import INTEGRATIONS

for integration in INTEGRATIONS.values():
    for library in (each for each in integration.libraries if version_of(each.distribution)):
        for module in filter(exists, library.hooks):
            importlib.import_module(module)

asyncio.run(run_all(lambda: {"bare": bare, "watched": watched}))
