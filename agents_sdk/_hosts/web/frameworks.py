"""What frameworks know of a request, and do not let out to a middleware around them."""

import functools
import re
import sys
from contextlib import suppress
from typing import Any

from agents_sdk._errors import SessionAborted, StepStalled
from agents_sdk._hosts.web.exchange import Exchange
from agents_sdk._model.owner import calling_scope
from agents_sdk._runtime.frames import module_of
from agents_sdk._runtime.patches import Function, Patches

_NAMED_GROUP = re.compile(r"\(\?P(<\w+>)(?:\\.|[^()\\]|\([^()]*\))*\)")
_ANCHORS_AND_ESCAPES = re.compile(r"\^|\$|\\Z|/\?|\\")

_patches = Patches()


def hook() -> None:
    """An app is made before it is wrapped, so its framework has been imported by now."""
    if (handlers := sys.modules.get("django.core.handlers.base")) is not None:
        with suppress(AttributeError):
            _patches.method(handlers.BaseHandler, "resolve_request", _noting_route)
    for name in ("django.core.signals", "flask.signals"):
        if (signals := sys.modules.get(name)) is not None:
            signals.got_request_exception.connect(_note_unhandled)


def _exchange() -> Exchange | None:
    for run in calling_scope().run.lineage():
        if isinstance(client := run.limits.client, Exchange):
            return client
    return None


def _note_unhandled(sender: object, **_: object) -> None:
    error, exchange = sys.exception(), _exchange()
    if isinstance(error, SessionAborted | StepStalled) and exchange and not exchange.has_begun:
        exchange.unhandled = error


def abort_behind_500() -> SessionAborted | StepStalled | None:
    """While a 500 is being sent: the abort for which Starlette's last resort sends it."""
    error = sys.exception()
    if isinstance(error, SessionAborted | StepStalled) and (caught := error.__traceback__):
        return error if module_of(caught.tb_frame) == "starlette.middleware.errors" else None
    return None


def _noting_route(resolve: Function) -> Function:
    @functools.wraps(resolve)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        match = resolve(*args, **kwargs)
        if (exchange := _exchange()) is not None:
            exchange.labels.route = _django_route(match.route or "")
        return match

    return hooked


@functools.lru_cache(maxsize=1024)
def _django_route(route: str) -> str:
    """That of a `re_path` is a regular expression."""
    return "/" + _ANCHORS_AND_ESCAPES.sub("", _NAMED_GROUP.sub(r"\1", route))
