"""The Claude Agent SDK, which runs Claude Code as a child.

The package drops the lines that it does not know, so they are read at its transport.
"""

import weakref
from collections.abc import AsyncIterator
from typing import Any

from agents_sdk._model.run import Scope, current
from agents_sdk.integrations._calls.calls import Place, place_of
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.wrappers import returned_through, watched, watched_anywhere
from agents_sdk.integrations._coding.claude_child import Child
from agents_sdk.integrations._coding.reader import Reader, word
from agents_sdk.wire import Json

_NAME = "claude-agent-sdk"
_TRANSPORT = "claude_agent_sdk._internal.transport.subprocess_cli:SubprocessCLITransport"

_children: weakref.WeakKeyDictionary[Any, Child] = weakref.WeakKeyDictionary()


def _writes(transport: Any, data: str) -> None:
    _children.setdefault(transport, Child()).note_written(data, place_of(_NAME), transport)


def _reads(place: Place, query: Any, /, *_: Any, **__: Any) -> None:
    if child := _children.get(query.transport):
        child.work_for(place)


async def _follow(lines: AsyncIterator[Json], transport: Any) -> AsyncIterator[Json]:
    child = _children.setdefault(transport, Child())
    try:
        while True:
            try:
                line = await child.next_line(lines, transport)
            except StopAsyncIteration:
                return
            if line is None:
                lines = transport._read_messages_impl()
            elif (reader := child.read(line)) is None:
                yield line
            else:
                before = current.get()
                if line.get("type") == "control_request":
                    # The task that runs the user's tool or callback starts from this context.
                    current.set(_scope_for(line, reader))
                with reader.parked():
                    yield line
                current.set(before)
    finally:
        if child.reader:
            child.reader.close()


def _scope_for(request: Json, reader: Reader) -> Scope:
    path = "request", "message", "params", "_meta", "claudecode/toolUseId"
    found = reader.find_tool(word(request, "request", "tool_use_id") or word(request, *path))
    return found[1].wait or found[1] if found else reader.place.scope


_HOOKS = [
    Hook(f"{_TRANSPORT}.read_messages", returned_through(_NAME, _follow), "models and tools"),
    Hook(f"{_TRANSPORT}.write", watched_anywhere(_NAME, _writes), "models and tools"),
    Hook(
        "claude_agent_sdk._internal.query:Query.receive_frame",
        watched(_NAME, _reads),
        "which step reads a reply",
    ),
]
CLAUDE_AGENT_SDK = Integration(_NAME, [Library(_NAME, "0.2.205", {"claude_agent_sdk": _HOOKS})])
