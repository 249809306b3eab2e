"""The Claude Code process behind one transport of the Claude Agent SDK."""

import asyncio
import dataclasses
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from agents_sdk._abort.attempt_exit import Stoppable
from agents_sdk._abort.release import add_release, release_of
from agents_sdk._errors import StepStalled
from agents_sdk._model.abort import Release
from agents_sdk._model.run import Scope
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._coding.claude import Claude
from agents_sdk.integrations._coding.reader import word
from agents_sdk.integrations._coding.resuming import backoff, message_for_model
from agents_sdk.wire import Json

_UNRESUMABLE_FLAGS = {"no-session-persistence", "worktree", "resume", "continue", "session-id"}


class Child:
    """A client may serve one session after another. A turn belongs to whoever asks or reads."""

    def __init__(self) -> None:
        self.reader: Claude | None = None
        self._session = ""
        self._ending = Release(lambda _: None)
        self._owner: Scope | None = None
        self._greeting = ""
        self._has_other_settings = self._is_resuming = False
        self._prompts = 0
        """Those that it has not yet answered."""
        self._callbacks: set[str] = set()
        """Its requests that the user's code is working on."""

    def note_written(self, data: str, place: Place | None, transport: Any) -> None:
        if self._is_resuming:
            return
        line = json.loads(data)
        if line["type"] == "user" and place:
            self._prompts += 1
            self.reader = self.reader or Claude(place)
            self._ending = release_of(transport._process)
            self.work_for(place)
        elif line["type"] == "control_response":
            self._callbacks.discard(word(line, "response", "request_id"))
        elif (request := word(line, "request", "subtype")) == "initialize":
            self._greeting = data
        elif request and not request.startswith(("get_", "interrupt", "mcp_status")):
            self._has_other_settings = True

    def work_for(self, place: Place) -> None:
        if self.reader is None or place.scope is self._owner:
            return
        self._owner = owner = place.scope
        self.reader.move_to(place)

        def end(limit: float) -> None:
            if self._owner is owner and self._prompts:
                self._ending.act(limit)

        def is_over() -> bool:
            return self._owner is not owner or (self._ending.is_over() and not self._is_resuming)

        add_release(owner.run, Release(end, None, is_over), is_work=True)

    def read(self, line: Json) -> Claude | None:
        """Returns the reader, if a session is following it."""
        reader, kind = self.reader, line.get("type")
        if kind == "control_request":
            self._callbacks.add(word(line, "request_id"))
        elif kind == "control_cancel_request":
            self._callbacks.discard(word(line, "request_id"))
        if reader is None:
            return None
        if reader.place.scope.run.closed:
            reader.close()
            self._prompts = 0
            return None
        if session := reader.session_opened_by(line):
            self._session, self._prompts = session, max(self._prompts, 1)
            if reader.place.scope.run.options.recover:
                reader.enclose()
        reader.read(line)
        if kind == "result":
            self._prompts = max(self._prompts - 1, int(reader.status is None))
        return reader

    async def next_line(self, lines: AsyncIterator[Json], transport: Any) -> Json | None:
        """None if it stalled and has been started again, with new lines."""
        reader = self.reader
        if reader is None or (turn := reader.turn) is None:
            return await anext(lines)
        tool = reader.last_tool()
        try:
            async with Stoppable(turn, lambda: self._can_resume(transport)):
                if turn.attempt is not None:
                    turn.attempt.abort.add_release(self._ending)
                return await anext(lines)
        except StepStalled:
            reader.close(failed=True)
            reader.bill.forget_replies()
            self._is_resuming = True
            try:
                reader.main.begin_wait("resume")
                await asyncio.sleep(backoff(turn.run.abort.recoveries))
                await self._resume(transport, message_for_model(tool))
            finally:
                self._is_resuming = False
                reader.main.end_wait()
        return None

    def _can_resume(self, transport: Any) -> bool:
        """Not if a new process would lack something that this one has been told."""
        options = transport._options
        return bool(self._greeting and self._prompts == 1) and not (
            self._callbacks
            or self._has_other_settings
            or options.session_store
            or _UNRESUMABLE_FLAGS.intersection(options.extra_args)
        )

    async def _resume(self, transport: Any, message: str) -> None:
        has_ended_input = transport._stdin_stream is None
        with suppress(ProcessLookupError):
            await transport.close()
        transport._options = dataclasses.replace(
            transport._options,
            resume=self._session,
            session_id=None,
            continue_conversation=False,
            fork_session=False,
            resume_session_at=None,
            resume_drops_turn=None,
        )
        await transport.connect()
        self._ending = release_of(transport._process)
        prompt = {"type": "user", "message": {"role": "user", "content": message}}
        await transport.write(f"{self._greeting}{json.dumps(prompt)}\n")
        if has_ended_input:
            await transport.end_input()
