"""Ties a run to its OpenTelemetry trace, in a program that has imported OpenTelemetry itself."""

import functools
import sys
from contextlib import suppress
from typing import Any

from agents_sdk._model.run import Run

TRACE_MODULE = "opentelemetry.trace"


@functools.cache
def _tracer() -> Any:
    """It follows a provider that is set later."""
    return sys.modules[TRACE_MODULE].get_tracer("session-watchdog")


def join_trace(run: Run) -> None:
    """The run's span is the one around it. With none, it gets its own, if there is a provider."""
    trace = sys.modules[TRACE_MODULE]
    try:
        span, token = trace.get_current_span(), None
        # FastAPI imports OpenTelemetry in every program, and most of those never use it.
        if span is trace.INVALID_SPAN and getattr(trace, "_TRACER_PROVIDER", True) is None:
            return
    except Exception:  # It is still being imported.
        return
    with suppress(Exception):
        is_own = not (span.is_recording() or run.role == "program")
        if is_own:
            span = _tracer().start_span("session", attributes=_identity(run))
        if not (context := span.get_span_context()).is_valid:
            return
        # A generator's context would leak to its consumer, and may end in another.
        if is_own and run.block.generator is None:
            token = sys.modules["opentelemetry.context"].attach(trace.set_span_in_context(span))
        leave = functools.partial(_leave, run, span, is_own, token)
        run.diagnostics.join_trace(f"{context.trace_id:032x}", leave)


def _identity(run: Run) -> dict[str, str]:
    return {"session.id": run.options.id, "session_watchdog.run_id": run.id}


def _leave(run: Run, span: Any, is_own: bool, token: object) -> None:
    with suppress(Exception):
        trace = sys.modules[TRACE_MODULE]
        if (stop := run.stop) and span.is_recording():
            facts = {
                "reason": stop.reason,
                "step": stop.step,
                "stuck_at": stop.stuck_at,
                "incident_id": stop.incident_id,
            }
            named = {f"session_watchdog.{name}": each for name, each in facts.items() if each}
            span.add_event("session_aborted", {**_identity(run), **named})
            error = stop.error(run.options.id)
            span.set_status(trace.Status(trace.StatusCode.ERROR, str(error)))
        if token is not None and trace.get_current_span() is span:
            sys.modules["opentelemetry.context"].detach(token)
        if is_own:
            span.end()
