"""Hears an MCP tool's progress reports, which a server sends only if it is asked to.

It asks below the client's session and middleware, and takes the reports that it asked for out
again, so the program sees just those that it would see anyway.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._errors import Abort
from agents_sdk._model.attempts import stop_of
from agents_sdk._model.run import current
from agents_sdk.integrations._calls.calls import Call
from agents_sdk.integrations._calls.watches import ToolCall
from agents_sdk.integrations._calls.wrappers import Function

_OUR_TOKENS = "session-watchdog-"


class _Progress:
    def __init__(self, tool: Call, then: Function | None = None) -> None:
        self.tool = tool
        self._then = then
        self._latest: object = None

    def hear(self, progress: object, message: object) -> None:
        # The same report again is only a ping. And an abort must not land in the connection's task.
        if (progress, message) != self._latest and stop_of(self.tool) is None:
            self._latest = progress, message
            with suppress(Abort):
                self.tool.progress()

    async def __call__(self, progress: float, total: float | None, message: str | None) -> None:
        self.hear(progress, message)
        if self._then is not None:
            await self._then(progress, total, message)


# For each connection, by token.
_listeners: WeakKeyDictionary[Any, dict[object, _Progress]] = WeakKeyDictionary()


def ask(
    is_in_process: bool,
    send: Function,
    connection: Any,
    /,
    method: str,
    params: Mapping[str, Any] | None,
    opts: Mapping[str, Any] | None = None,
    **more: Any,
) -> Function | None:
    tool, params, opts = current.get(), params or {}, opts or {}
    if method != "tools/call" or not isinstance(tool, ToolCall) or tool.closed:
        return None
    if is_in_process or opts.get("on_progress"):
        opts = {**opts, "on_progress": _Progress(tool, opts.get("on_progress"))}
    else:
        # A callback would replace the caller's own token.
        meta = {"progressToken": _OUR_TOKENS + os.urandom(8).hex(), **(params.get("_meta") or {})}
        params = {**params, "_meta": meta}
        listeners = _listeners.setdefault(connection, {})
        for token in [token for token, each in listeners.items() if each.tool.closed]:
            del listeners[token]
        listeners[meta["progressToken"]] = _Progress(tool)
    return partial(send, connection, method, params, opts, **more)


def hear(
    _: Function, connection: Any, notification: Any, /, *__: Any, **___: Any
) -> Function | None:
    if notification.method != "notifications/progress":
        return None
    report = notification.params or {}
    token = report.get("progressToken")
    if isinstance(token, str | int) and (listener := _listeners.get(connection, {}).get(token)):
        listener.hear(report.get("progress"), report.get("message"))
    return (lambda: None) if str(token).startswith(_OUR_TOKENS) else None
