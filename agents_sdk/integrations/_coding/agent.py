"""The steps of one coding agent or subagent, which works in another process."""

import math
from collections.abc import Iterator
from typing import Literal, Self

from agents_sdk._model.digest import digest_of
from agents_sdk._model.run import Scope
from agents_sdk._session.session import IDLE_DEFAULT
from agents_sdk.integrations._calls.calls import Call, Place
from agents_sdk.integrations._calls.watches import ModelWatch

OPEN_MAX = 1_000
"""Tools and background tasks at once. Past it, the oldest are no longer followed."""
UNKNOWN = object()
"""For a result that the lines do not show. Such a call equals no other."""
# The agent's own timeout for a tool should come first.
_TIMEOUT_MARGIN_SECONDS = 5.0


def enter(call: Call, parent: Scope) -> None:
    call.enter(parent)
    call.strand, call.guest = None, False  # No thread of ours does its work.


class Wait(Call):
    kind: Literal["wait", "exit"] = "wait"

    def __init__(self, place: Place, name: str, cap: float | None = None) -> None:
        super().__init__(place, name, math.inf)
        self.timeout = cap or place.terms.human
        enter(self, place.scope)


class Tool(Call):
    def __init__(self, place: Place, tool: str, arguments: object, timeout: float) -> None:
        super().__init__(place, f"tool {tool}", math.inf)
        self.tool = tool
        self.arguments = digest_of(tool, arguments, None, True)
        self.limit = self.seconds(place.terms.tool_limit(tool))
        if self.limit is IDLE_DEFAULT and timeout > IDLE_DEFAULT:
            self.limit = timeout + _TIMEOUT_MARGIN_SECONDS
        self.wait: Wait | None = None
        enter(self, place.scope)

    def begin_wait(self, place: Place, name: str) -> None:
        self.wait = self.wait or Wait(place._replace(scope=self), name)

    def end_wait(self) -> None:
        if self.wait:
            self.wait.close()
            self.wait = None

    def close(self, failed: bool = False) -> None:
        self.end_wait()
        super().close(failed)


class Agent:
    """It asks its model, runs the tools of the reply, and asks again.

    The lines show when a tool was asked for, but not when it starts, and tools may take turns. So
    only the oldest open one is judged, and its clock starts when the one before it ends.
    """

    reports_tools_together = False
    """No result is shown until all the tools of a reply have ended."""

    def __init__(self, place: Place, model: str = "", step: Call | None = None) -> None:
        self.place = place
        self.model = model
        self.step = step
        """A subagent's own."""
        self.tools: dict[str, Tool] = {}
        self.reply: ModelWatch | None = None
        self.wait: Wait | None = None

    def subagent(self, tool: Tool | None, name: str) -> Self:
        place = self.place._replace(scope=tool or self.place.scope)
        # Its calls inherit the session's idle limit, and not the limit of the tool.
        step = Call(place, f"subagent {name}".rstrip(), Call(self.place, "").seconds(None))
        enter(step, place.scope)
        return type(self)(place._replace(scope=step), self.model, step)

    def ask(self) -> ModelWatch:
        """A reply is due, or more of one whose tokens are not shown."""
        reply = self._open_reply()
        reply.call.is_between_parts = reply.call.is_in_tool_call = False
        reply.call.set_limit(self.place.terms.first_token)
        return reply

    def hear(self, delta: object, may_pause: bool) -> None:
        """`may_pause` says that what comes next may be held back, as thoughts and arguments are."""
        reply = self._open_reply()
        reply.call.is_between_parts = may_pause
        reply.heard(delta)
        # The tools of a reply may not start before it ends.
        for tool in self.tools.values():
            tool.last = max(tool.last, reply.call.last)

    def _open_reply(self) -> ModelWatch:
        self.end_wait()
        if self.reply is None:
            self.reply = ModelWatch(self.place, None, None)
            enter(self.reply.call, self.place.scope)
        self.reply.call.name = f"model {self.model}".rstrip()
        return self.reply

    def end_reply(self) -> None:
        self.end_wait()
        if self.reply:
            self.reply.call.close()
            self.reply = None

    def begin_tool(self, id: str, name: str, arguments: object, timeout: float = 0.0) -> Tool:
        if id not in self.tools:
            if len(self.tools) >= OPEN_MAX:
                self.drop_tool(next(iter(self.tools)))
            self.tools[id] = Tool(self.place, name, arguments, timeout)
            self._judge_oldest()
        return self.tools[id]

    def await_subagent(self, tool: Tool) -> None:
        """For a subagent whose work is not shown. Only a limit that names its tool applies."""
        terms = self.place.terms
        if terms.tool_limit(tool.tool) is terms.tool:
            tool.begin_wait(self.place, "subagent")

    def end_tool(self, id: str, result: object, failed: bool) -> None:
        if tool := self.drop_tool(id, failed):
            self.record(tool.tool, tool.arguments, result)
        if not self.tools and self.reply is None:
            self.ask()

    def drop_tool(self, id: str, failed: bool = False) -> Tool | None:
        if tool := self.tools.pop(id, None):
            tool.close(failed)
            self._judge_oldest()
        return tool

    def _judge_oldest(self) -> None:
        if oldest := next(iter(self.tools.values()), None):
            shared = self.tools.values() if self.reports_tools_together else [oldest]
            oldest.set_limit(sum(each.limit for each in shared))

    def record(self, tool: str, arguments: object, result: object) -> None:
        run = self.place.scope.run
        # Subagents that each make the same call once are no loop.
        digest = self.step, arguments, digest_of(tool, None, result, True)
        if not run.closed and run.limits.add_call(
            tool,
            object() if result is UNKNOWN else digest,
            run.options.max_repeats,
            lambda: (run.clock(), None),
        ):
            run.call_keeper()

    def await_retry(self, delay: float) -> None:
        """No line shows the next attempt begin, so the wait includes its time to a first token."""
        call = self.ask().call
        self.wait = Wait(self.place._replace(scope=call), "retry", delay + call.idle)

    def begin_wait(self, name: str) -> None:
        self.end_reply()
        self.wait = Wait(self.place, name)

    def end_wait(self) -> None:
        if self.wait:
            self.wait.close()
            self.wait = None

    def calls(self) -> Iterator[Call]:
        """The open ones, each after its parent."""
        found = [self.step, self.reply.call if self.reply else None, self.wait]
        found += (each for tool in self.tools.values() for each in (tool, tool.wait))
        return filter(None, found)

    def end_calls(self, failed: bool = False) -> None:
        self.end_wait()
        if self.reply:
            self.reply.call.close(failed)
        for tool in self.tools.values():
            tool.close(failed)
        self.reply, self.tools = None, {}

    def close(self, failed: bool = False) -> None:
        self.end_calls(failed)
        if self.step:
            self.step.close(failed)
