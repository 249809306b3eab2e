"""`claude --output-format stream-json`, which is also what the Claude Agent SDK reads."""

from typing import NamedTuple

from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import items
from agents_sdk.integrations._calls.usage import Meter
from agents_sdk.integrations._coding.agent import OPEN_MAX, Agent
from agents_sdk.integrations._coding.claude_usage import totals_in, usage_of_unstreamed
from agents_sdk.integrations._coding.reader import Reader, number, word
from agents_sdk.wire import Json

# These come whether or not anything moves.
_HEARTBEATS = "keep_alive", "tool_progress", "rate_limit_event"
# After one of these, the program stays to be woken.
_ALARMS = "ScheduleWakeup", "CronCreate"
_ENDED = "completed", "failed", "stopped", "killed"
_BACKGROUND, _PERMISSION = "background tasks", "permission"


class _Task(NamedTuple):
    tool_id: str
    owner: Agent
    is_command: bool


class Claude(Reader):
    program = "claude"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._streams: dict[Agent, Meter] = {}
        self._background: dict[str, _Task] = {}
        self._asked: set[str] = set()
        """The tools that await a permission. The empty id stands for any."""
        self._has_alarm = False
        self._result: bool | None = None
        """Whether the turn failed, once it has ended."""
        self._cost = 0.0

    @classmethod
    def session_opened_by(cls, line: Json) -> str:
        is_init = (line.get("type"), line.get("subtype")) == ("system", "init")
        return word(line, "session_id") if is_init else ""

    def close(self, failed: bool = False) -> None:
        super().close(failed)
        self._streams, self._background, self._asked = {}, {}, set()
        self._has_alarm, self._result = False, None

    def _read(self, line: Json) -> bool:
        kind = line.get("type")
        if kind in _HEARTBEATS:
            return True
        agent = self._agent_of(line)
        if agent is None and self.main.reply:
            self.main.reply.call.progress()
        match kind:
            case "stream_event" if agent:
                self._read_event(agent, line["event"])
            case "assistant":
                self._read_reply(agent, line["message"])
            case "user" if agent:
                self._read_results(agent, line["message"])
            case "system":
                if not self._read_system(agent or self.main, line):
                    return False
            case "control_request" if word(line, "request", "subtype") == "can_use_tool":
                self._asked.add(word(line, "request", "tool_use_id"))
            case "result" if agent is self.main:
                self.bill.add_total(agent.place, totals_in(line, agent.model, self._cost))
                self._cost = number(line, "total_cost_usd")
                self._result = bool(line.get("is_error"))
                self._asked.clear()
                agent.end_calls()
            case _:
                return False
        self._declare_waits()
        return True

    def _agent_of(self, line: Json) -> Agent | None:
        """None for a subagent that has ended, or whose start was missed."""
        if not (id := word(line, "parent_tool_use_id")):
            return self.main
        if id not in self.subagents and line.get("type") in ("user", "assistant", "stream_event"):
            self._begin_subagent(id, word(line, "subagent_type"))
        return self.subagents.get(id)

    def _begin_subagent(self, id: str, name: str) -> None:
        found = self.find_tool(id)
        if found and id not in self.subagents and len(self.subagents) < OPEN_MAX:
            self.subagents[id] = subagent = found[0].subagent(found[1], name)
            subagent.ask()

    def _end_subagent(self, id: str) -> None:
        if subagent := self.subagents.pop(id, None):
            self._streams.pop(subagent, None)
            subagent.close()

    def _read_event(self, agent: Agent, event: Json) -> None:
        kind = event.get("type")
        if kind == "message_start":
            agent.model = word(event, "message", "model") or agent.model
            self._streams[agent] = Meter()
            self._begin_turn(agent)
        if kind in ("message_start", "message_delta") and (meter := self._streams.get(agent)):
            meter.read_event(event)
            self.bill.add_reply(agent.place, meter.id or "", meter.usage)
        elif kind == "content_block_delta":
            delta = {"index": event.get("index"), **event["delta"]}
            agent.hear(delta, may_pause=delta.get("type") != "text_delta")
        elif kind == "content_block_stop":
            agent.hear(None, may_pause=True)
        elif kind == "message_stop":
            self._streams.pop(agent, None)
            agent.end_reply()
            if not agent.tools:
                self._await_more(agent)

    def _read_reply(self, agent: Agent | None, message: Json) -> None:
        """One block of it."""
        if agent not in self._streams:
            self.bill.add_reply(self.main.place, word(message, "id"), usage_of_unstreamed(message))
        if agent is None:
            return
        calls = [each for each in items(message, "content") if word(each, "type") == "tool_use"]
        if agent not in self._streams:
            agent.model = word(message, "model") or agent.model
            self._begin_turn(agent)
            if calls or agent.tools:
                agent.end_reply()
            else:
                self._await_more(agent)
        for call in calls:
            name, arguments = word(call, "name"), call.get("input")
            timeout = 0.0
            if name == "Bash" and isinstance(arguments, dict):
                # The model words its `description` anew each time.
                arguments, timeout = arguments.get("command"), number(arguments, "timeout") / 1000
            agent.begin_tool(word(call, "id"), name, arguments, timeout)
            self._has_alarm |= name in _ALARMS

    def _begin_turn(self, agent: Agent) -> None:
        if agent is self.main:
            self.status = self._result = None
        agent.ask()

    def _await_more(self, agent: Agent) -> None:
        """Its turn may be over, with no line to say so while its background work goes on."""
        tasks = [each for each in self._background.values() if each.owner is agent]
        if any(agent is not self.main or not each.is_command for each in tasks):
            agent.begin_wait(_BACKGROUND)

    def _read_results(self, agent: Agent, message: Json) -> None:
        for block in items(message, "content"):
            if word(block, "type") == "tool_result":
                id = word(block, "tool_use_id")
                self._asked -= {id, ""}
                if all(each.tool_id != id for each in self._background.values()):
                    self._end_subagent(id)
                agent.end_tool(id, block.get("content"), failed=bool(block.get("is_error")))

    def _read_system(self, agent: Agent, line: Json) -> bool:
        task_id, tool_id = word(line, "task_id"), word(line, "tool_use_id")
        match line.get("subtype"):
            case "init":
                agent.model = word(line, "model")
                self._begin_turn(agent)
            case "status" if line.get("status") == "requesting":
                if not agent.tools:
                    self._begin_turn(agent)
            case "thinking_tokens" | "compact_boundary" | "status":
                for each in self._replying():
                    each.ask()
            case "api_retry":
                self._await_retry(number(line, "retry_delay_ms") / 1000)
            case "session_state_changed":
                self._asked = {"state"} if line.get("state") == "requires_action" else set()
            case "task_started":
                self._asked.discard(tool_id)
                if line.get("task_type") == "local_agent":
                    self._begin_subagent(tool_id, word(line, "subagent_type"))
                if line.get("is_backgrounded", tool_id not in self.subagents):
                    self._note_background(task_id, tool_id, line)
            case "background_tasks_changed":
                tasks = {word(each, "task_id"): each for each in items(line, "tasks")}
                for id in self._background.keys() - tasks.keys():
                    self._end_task(id, "")
                for id in tasks.keys() - self._background.keys():
                    self._note_background(id, "", tasks[id])
            case "task_notification" | "task_updated":
                if (word(line, "status") or word(line, "patch", "status")) in _ENDED:
                    self._end_task(task_id, tool_id)
            case "task_progress":
                if found := self.find_tool(tool_id):
                    found[1].progress()
            case _:
                return False
        return True

    def _replying(self) -> list[Agent]:
        """For a line that does not say whose it is."""
        return [each for each in self.agents() if each.reply]

    def _await_retry(self, delay: float) -> None:
        if not any(each.reply or each.tools or each.wait for each in self.agents()):
            self.main.ask()
        for agent in self.agents():
            if agent.reply:
                self._streams.pop(agent, None)
                agent.await_retry(delay)
            for tool in agent.tools.values():  # One may call a model of its own.
                tool.set_limit(max(tool.idle, tool.limit + delay))

    def _note_background(self, id: str, tool_id: str, task: Json) -> None:
        if id in self._background or len(self._background) < OPEN_MAX:
            found = self.find_tool(tool_id)
            owner = found[0] if found else self.main
            self._background[id] = _Task(tool_id, owner, task.get("task_type") == "local_bash")

    def _end_task(self, id: str, tool_id: str) -> None:
        task = self._background.pop(id, None)
        self._end_subagent(task.tool_id if task else tool_id)
        if task and task.owner.wait and task.owner.wait.name == _BACKGROUND:
            task.owner.end_wait()
            self._await_more(task.owner)

    def _declare_waits(self) -> None:
        main = self.main
        self._asked = {id for id in self._asked if id in ("", "state") or self.find_tool(id)}
        for agent in self.agents():
            for tool in agent.tools.values():
                if self._asked:
                    tool.begin_wait(agent.place, _PERMISSION)
                else:
                    tool.end_wait()
            if agent.wait and agent.wait.name == _BACKGROUND:
                agent.wait.began = agent.wait.run.clock()  # Its cap is for a time with no news.
        if self._asked and not any(each.tools for each in self.agents()):
            if not (main.wait and main.wait.name == _PERMISSION):
                main.begin_wait(_PERMISSION)
        elif main.wait and main.wait.name == _PERMISSION:
            main.end_wait()
        if self._result is None:
            return
        if not (self._background or self._has_alarm):
            self.finish(failed=self._result)
        elif main.wait is None:
            main.begin_wait(_BACKGROUND)
