"""`codex exec --json`. It shows no tokens, so each reply is judged as one that is not streamed."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agents_sdk.integrations._calls.content import field
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._coding.agent import UNKNOWN
from agents_sdk.integrations._coding.reader import UNTOLD_RETRY_SECONDS, Reader, number, word
from agents_sdk.wire import Json

_COMMAND, _DELEGATION = "command_execution", "collab_tool_call"
# For each type of tool, the fields with its arguments and with its result. An edit shows only its
# paths, and a search only its query, so two that look the same may differ.
_TOOLS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    _COMMAND: (("command",), ("aggregated_output", "exit_code")),
    "mcp_tool_call": (("server", "arguments"), ("result", "error")),
    "file_change": ((), ()),
    "web_search": ((), ()),
    _DELEGATION: ((), ()),
}
_SAID = "agent_message", "reasoning", "todo_list"
# The commands of one reply start within this time of each other.
_SAME_REPLY_SECONDS = 1.0


class Codex(Reader):
    program = "codex"

    @classmethod
    def session_opened_by(cls, line: Json) -> str:
        return word(line, "thread_id") if line.get("type") == "thread.started" else ""

    def _read(self, line: Json) -> bool:
        match line.get("type"):
            case "thread.started" | "turn.started":
                self.status = None
                self.main.ask()
            case "item.started" | "item.updated" | "item.completed" as event:
                return self._read_item(event, line["item"])
            case "turn.completed" | "turn.failed" as event:
                # The total includes the past of a resumed thread, so it is the second choice.
                if line.get("usage") and not self.has_transcript:
                    self.bill.add_total(self.main.place, [(self._usage(line["usage"]), None)])
                self.finish(failed=event == "turn.failed")
            case "error" if word(line, "message").startswith("Reconnecting"):
                self._leave_commands_running()
                self.main.await_retry(UNTOLD_RETRY_SECONDS)
            case _:
                return False
        return True

    def _read_item(self, event: str, item: Json) -> bool:
        agent, kind, id = self.main, word(item, "type"), word(item, "id")
        if kind not in (*_TOOLS, *_SAID) or self.status is not None:
            return False
        if id not in agent.tools and (kind != _COMMAND or event == "item.started"):
            self._leave_commands_running()
        if kind in _SAID:
            if not agent.tools:
                agent.ask()
            return True
        arguments, result = ([item.get(each) for each in names] for names in _TOOLS[kind])
        agent.end_reply()
        tool = agent.begin_tool(id, word(item, "tool") or kind, arguments)
        if event == "item.completed":
            agent.end_tool(id, result or UNKNOWN, failed=item.get("status") == "failed")
        elif kind == _DELEGATION:
            agent.await_subagent(tool)
        else:
            tool.progress()
        return True

    def _leave_commands_running(self) -> None:
        """The model has gone on without their results, as it does after starting a server."""
        for id, tool in list(self.main.tools.items()):
            if tool.tool == _COMMAND and tool.run.clock() > tool.began + _SAME_REPLY_SECONDS:
                self.main.drop_tool(id)

    def _usage(self, told: Json) -> Usage:
        parts = {"cache_read_tokens": int(number(told, "cached_input_tokens"))}
        return replace(Usage.read(told), parts=parts, model=self.main.model or None)

    def transcripts(self, session: str) -> Iterator[Path]:
        home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        return home.glob(f"sessions/*/*/*/rollout-*-{session}.jsonl")

    def _usage_in(self, entry: Json) -> tuple[str, Usage] | None:
        if entry.get("type") == "turn_context":
            self.main.model = word(entry, "payload", "model")
        if told := field(entry, "payload", "info", "last_token_usage"):
            # An entry may come again, and then has the same running total.
            total = number(entry, "payload", "info", "total_token_usage", "total_tokens")
            return str(total), self._usage(told)
        return None
