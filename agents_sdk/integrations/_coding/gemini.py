"""`gemini --output-format stream-json`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agents_sdk.integrations._calls.content import field
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._coding.agent import UNKNOWN
from agents_sdk.integrations._coding.reader import UNTOLD_RETRY_SECONDS, Reader, number, word
from agents_sdk.wire import Json

# Thoughts and tool calls are shown only when whole, and may follow any sentence.
_SENTENCE_ENDS = tuple(".:!?`)\n\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH COLON}")
# Only stderr tells of a retry.
_RETRY = re.compile(r"Attempt \d+ failed.*Retrying (?:after (\d{1,9})ms)?")


class Gemini(Reader):
    program = "gemini"

    @classmethod
    def session_opened_by(cls, line: Json) -> str:
        return word(line, "session_id") if line.get("type") == "init" and "model" in line else ""

    def _read(self, line: Json) -> bool:
        agent, id = self.main, word(line, "tool_id")
        match line.get("type"):
            case "init":
                self.status = None
                agent.model, agent.reports_tools_together = word(line, "model"), True
                agent.ask()
            case "message" if line.get("role") == "assistant":
                text = line["content"]
                agent.hear(text, may_pause=text.rstrip(" ").endswith(_SENTENCE_ENDS))
            case "tool_use":
                agent.end_reply()
                tool = agent.begin_tool(id, word(line, "tool_name"), line.get("parameters"))
                if tool.tool == "invoke_agent":
                    agent.await_subagent(tool)
            case "tool_result":
                result = line.get("output"), line.get("error")
                is_shown = result != (None, None)
                agent.end_tool(id, result if is_shown else UNKNOWN, line.get("status") == "error")
            case "result":
                stats = line.get("stats") or {}
                models = stats.get("models") or {agent.model: stats}
                parts = [(_total(model, each), None) for model, each in models.items()]
                self.bill.add_total(agent.place, parts)
                self.finish(failed=line.get("status") != "success")
            case _:
                return False
        return True

    def read_text(self, text: str) -> None:
        retry = _RETRY.match(text)
        if retry is None or self.main.reply is None:
            return super().read_text(text)
        with self._reading():
            self.main.await_retry(int(retry[1] or 0) / 1000 + UNTOLD_RETRY_SECONDS)
        return None

    def transcripts(self, session: str) -> Iterator[Path]:
        home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
        return home.glob(f".gemini/tmp/*/chats/session-*-{session[:8]}.jsonl")

    def _usage_in(self, entry: Json) -> tuple[str, Usage] | None:
        if not field(entry, "tokens"):
            return None
        counts = (number(entry, "tokens", each) for each in ("input", "total", "cached"))
        return word(entry, "id"), _usage(word(entry, "model"), *counts)


def _total(model: str, stats: Json) -> Usage:
    prompt, output = number(stats, "input_tokens"), number(stats, "output_tokens")
    total = number(stats, "total_tokens") or prompt + output
    return _usage(model, prompt, total, number(stats, "cached"))


def _usage(model: str, prompt: float, total: float, cached: float) -> Usage:
    """Only the total includes the thoughts."""
    return Usage(
        int(prompt), int(max(total - prompt, 0)), {"cache_read_tokens": int(cached)}, model
    )
