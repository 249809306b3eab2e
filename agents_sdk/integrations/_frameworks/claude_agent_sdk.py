"""The Claude Agent SDK, which runs Claude Code as a child.

The package drops the lines that it does not know, so they are read at its transport.
"""

import json
import weakref
from collections.abc import AsyncIterator
from typing import Any

from agents_sdk._abort.release import release_of
from agents_sdk._model.abort import Release
from agents_sdk._model.run import Run, current
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.wrappers import returned_through, watched
from agents_sdk.integrations._coding.claude import Claude
from agents_sdk.integrations._coding.reader import word
from agents_sdk.wire import Json

_NAME = "claude-agent-sdk"
_TRANSPORT = "claude_agent_sdk._internal.transport.subprocess_cli:SubprocessCLITransport"


class _Child:
    """A client may serve one session after another. A turn belongs to whoever asks or reads."""

    def __init__(self, place: Place) -> None:
        self.reader = Claude(place)
        self.is_in_turn = False
        self._owner: Run | None = None

    def work_for(self, place: Place, process: Any) -> None:
        self.reader.move_to(place)
        run = place.scope.run
        if run is not self._owner and process is not None:
            self._owner, ending = run, release_of(process)

            def end(limit: float) -> None:
                if self._owner is run and self.is_in_turn:
                    ending.act(limit)

            run.abort.add_release(Release(end, None, ending.is_over))


_children: weakref.WeakKeyDictionary[Any, _Child] = weakref.WeakKeyDictionary()


def _child_for(place: Place, transport: Any) -> _Child:
    child = _children[transport] = _children.get(transport) or _Child(place)
    child.work_for(place, getattr(transport, "_process", None))
    return child


def _asks(place: Place, transport: Any, data: str) -> None:
    if json.loads(data).get("type") == "user":
        _child_for(place, transport).is_in_turn = True


def _reads(place: Place, query: Any, /, *_: Any, **__: Any) -> None:
    if query.transport in _children:
        _child_for(place, query.transport)


async def _follow(lines: AsyncIterator[Json], transport: Any) -> AsyncIterator[Json]:
    try:
        async for line in lines:
            child = _children.get(transport)
            if child is None or child.reader.main.place.scope.run.closed:
                if child:
                    child.reader.close()
                yield line
                continue
            reader, before = child.reader, current.get()
            reader.read(line)
            child.is_in_turn = reader.status is None
            if line.get("type") == "control_request":
                # The task that runs the user's tool or callback starts from this context.
                found = reader.find_tool(_tool_id(line))
                current.set(found[1].wait or found[1] if found else reader.main.place.scope)
            with reader.parked():
                yield line
            current.set(before)
    finally:
        if child := _children.get(transport):
            child.reader.close()


def _tool_id(line: Json) -> str:
    path = "request", "message", "params", "_meta", "claudecode/toolUseId"
    return word(line, "request", "tool_use_id") or word(line, *path)


_HOOKS = [
    Hook(f"{_TRANSPORT}.read_messages", returned_through(_NAME, _follow), "models and tools"),
    Hook(f"{_TRANSPORT}.write", watched(_NAME, _asks), "models and tools"),
    Hook(
        "claude_agent_sdk._internal.query:Query.receive_frame",
        watched(_NAME, _reads),
        "which step reads a reply",
    ),
]
CLAUDE_AGENT_SDK = Integration(_NAME, [Library(_NAME, "0.2.205", {"claude_agent_sdk": _HOOKS})])
