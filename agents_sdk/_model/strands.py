"""A strand is what runs code: a task, a thread or one of gevent's greenlets."""

import asyncio
from typing import Any

from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._runtime.tasks import running_loop

Task = asyncio.Task[Any]
Strand = Task | int
"""A thread or greenlet is known by its identifier."""


def running_task() -> Task | None:
    loop = running_loop()
    return None if loop is None else asyncio.current_task(loop)


def running_strand() -> Strand:
    return running_task() or running_thread()
