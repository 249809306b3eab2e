"""Dramatiq. Its middleware cannot wrap an actor, and would have to be added to each broker."""

import functools
from contextvars import ContextVar
from typing import Any

from dramatiq import Actor, Broker
from dramatiq.asyncio import async_to_sync

from agents_sdk._hosts.jobs.sessions import Host, JobFacts
from agents_sdk._runtime.patches import Function

_next_job: ContextVar[JobFacts | None] = ContextVar("agents_sdk.dramatiq", default=None)
"""The message whose actor this worker thread is about to call."""


def _hook() -> None:
    HOST.patches.method(Broker, "emit_before", _noting_message)
    HOST.patches.method(Actor, "__call__", _in_session)


def _noting_message(emit_before: Function) -> Function:
    @functools.wraps(emit_before)
    def hooked(self: Any, signal: str, *args: Any, **kwargs: Any) -> None:
        _next_job.set(None)
        emit_before(self, signal, *args, **kwargs)
        if signal == "process_message":
            message = args[0]
            _next_job.set(JobFacts(message.message_id, message.actor_name, message.queue_name))

    return hooked


def _in_session(call: Function) -> Function:
    @functools.wraps(call)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        job = _next_job.get()
        if job is None or job.name != self.actor_name:
            return call(self, *args, **kwargs)
        _next_job.set(None)
        if getattr(self.fn, "__globals__", None) is async_to_sync.__globals__:
            # On the loop, so that it is excused while another actor blocks that.
            return async_to_sync(HOST.acall)(job, self.fn.__wrapped__, args, kwargs)
        return HOST.call(job, call, (self, *args), kwargs)

    return hooked


HOST = Host(_hook)
