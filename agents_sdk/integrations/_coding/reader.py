"""What the formats share: the agent and its subagents, and what to do about unknown lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from agents_sdk._model.owner import stoppable_runs
from agents_sdk._session.steps import lower_shield
from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.calls import Call, Place
from agents_sdk.integrations._calls.content import field
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._coding.agent import UNKNOWN, Agent, Tool, enter
from agents_sdk.integrations._coding.bill import Bill
from agents_sdk.wire import Json

UNTOLD_RETRY_SECONDS = 300.0
"""Allowed for a pause before a retry, if the agent does not say how long it is."""
_NAME_CHARACTERS_MAX = 200


def word(thing: object, *path: str) -> str:
    """A name or an id. What is missing, or is no text, is empty."""
    found = field(thing, *path)
    return found[:_NAME_CHARACTERS_MAX] if isinstance(found, str) else ""


def number(thing: object, *path: str) -> float:
    found = field(thing, *path)
    return found if type(found) in (int, float) and 0 < found < 1e15 else 0


class Reader:
    """Follows one agent. Its methods are for one thread at a time, and raise nothing."""

    program: ClassVar[str]

    def __init__(self, place: Place) -> None:
        self.place = place
        self.main = Agent(place)
        self.turn: Call | None = None
        """A step around all the others, for those who stop them as one."""
        self.subagents: dict[str, Agent] = {}
        self.bill = Bill()
        self.status: int | None = None
        """The exit status that its result calls for, once it has nothing more to do."""
        self.has_transcript = False
        """Whether its usage comes from its transcript."""
        self._is_parked = False

    @classmethod
    def session_opened_by(cls, line: Json) -> str:
        """The agent's own id for its session, if this is the line that starts this format."""
        raise NotImplementedError

    def _read(self, line: Json) -> bool:
        """Returns whether the line is of a known type."""
        raise NotImplementedError

    def transcripts(self, session: str) -> Iterator[Path]:
        """For a format that shows no usage until its end: where the agent saves it meanwhile."""
        return iter(())

    def _usage_in(self, entry: Json) -> tuple[str, Usage] | None:
        """A reply's id and usage, if this entry of the transcript has them."""
        return None

    def read(self, line: Json) -> None:
        is_known = None
        with self._reading():
            is_known = self._read(line)
        if is_known is None:
            self.miss_line()
        elif not is_known:
            self._count_output()

    def read_text(self, text: str) -> None:
        self._count_output()

    def read_transcript(self, entry: Json) -> None:
        with self._reading():
            if self.status is None and (found := self._usage_in(entry)):
                self.has_transcript = True
                self.bill.add_reply(self.main.place, *found)

    def miss_line(self) -> None:
        """It may have begun or ended anything, so the longest limit holds until the next one."""
        with self._reading():
            for agent in self.agents():
                agent.record("unread", None, UNKNOWN)
                for id in agent.tools.keys() - self.subagents.keys():
                    agent.drop_tool(id)
                if self.status is None and not (agent.tools or agent.wait):
                    call, terms = agent.ask().call, agent.place.terms
                    limits = terms.first_token, terms.tool, *terms.tools.values()
                    call.set_limit(max(call.idle, *map(call.seconds, limits)))

    def _count_output(self) -> None:
        """As under a plain `run`, but not against a limit that was set for a model or a tool."""
        terms, scope = self.main.place.terms, self.main.place.scope
        scope.last = now = scope.run.clock()
        for agent in self.agents():
            if agent.reply and not (terms.token_gap if agent.reply.said else terms.first_token):
                agent.reply.call.last = now
            for tool in agent.tools.values():
                if not terms.tool_limit(tool.tool):
                    tool.last = now
        if scope.run.needs_slow_path:
            scope.run.mark_urgent()

    def agents(self) -> list[Agent]:
        return [self.main, *self.subagents.values()]

    def find_tool(self, id: str) -> tuple[Agent, Tool] | None:
        return next(((each, each.tools[id]) for each in self.agents() if id in each.tools), None)

    def last_tool(self) -> str | None:
        """The name of the innermost one that is being judged."""
        oldest = (next(iter(each.tools.values())) for each in reversed(self.agents()) if each.tools)
        return next((each.tool for each in oldest), None)

    def enclose(self) -> None:
        """Opens `turn`, which lasts until the agent has nothing more to do."""
        if self.turn is None:
            with self._reading():
                self.turn = Call(self.place, self.program)
                enter(self.turn, self.place.scope)
                self.main.place = self.place._replace(scope=self.turn)

    def finish(self, failed: bool) -> None:
        self.close()
        self.status = int(failed)

    def close(self, failed: bool = False) -> None:
        """Ends every step. Lines of a resumed agent may follow."""
        for agent in reversed(self.agents()):
            agent.close(failed)
        self.subagents.clear()
        if self.turn:
            self.turn.close(failed)
        self.status, self.turn, self.main.place = None, None, self.place

    @contextmanager
    def parked(self) -> Iterator[None]:
        """While lines are not being read, the agent's steps are not judged."""
        calls = dict.fromkeys(() if self._is_parked else self._calls())
        was_parked, self._is_parked = self._is_parked, True
        for call in reversed(calls):
            call.leave()
        try:
            yield
        finally:
            self._is_parked = was_parked
            for call in calls:
                parent = call.open_ancestor()
                enter(call, parent if parent in calls else self.place.scope)

    def move_to(self, place: Place) -> None:
        """Its steps and spending now belong to this scope."""
        with self.parked():
            self.place, self.main.place = place, place._replace(scope=self.turn or place.scope)

    def _calls(self) -> list[Call]:
        calls = [call for agent in self.agents() for call in agent.calls()]
        return [self.turn, *calls] if self.turn else calls

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """An abort must not land in whoever passes the lines on. The keeper delivers it."""
        runs = stoppable_runs(self.main.place.scope)
        for run in runs:
            run.abort.raise_shield(self)
        try:
            with Excused(self.program):
                yield
        finally:
            lower_shield(self, runs)
