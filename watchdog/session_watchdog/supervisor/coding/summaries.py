"""What a snapshot may show of a coding agent: no prompt, argument or content of a file."""

import re
from collections.abc import Sequence

from agents_sdk.lowlevel.coding import word
from agents_sdk.wire import Json
from session_watchdog.supervisor.coding.command_lines import program_of

UNREAD = b"[a line that could not be read]"
_LABELS = ("type",), ("subtype",), ("item", "type"), ("item", "tool"), ("tool_name",), ("role",)
_JSON_PIECE = re.compile(rb'\{"|":|"[,}\]]|\\n')
_PLAIN_WORD = re.compile(r"[\w./=-]{1,80}")


def of_line(line: Json) -> bytes:
    labels = [word(line, *path) for path in _LABELS]
    message = line.get("message")
    blocks = message.get("content") if isinstance(message, dict) else None
    for block in blocks[:10] if isinstance(blocks, list) else ():
        labels += word(block, "type"), word(block, "name")
    return f"[{' '.join(filter(None, labels))}]".encode(errors="replace")


def of_text(text: bytes) -> bytes:
    """Up to where it turns into JSON. Output on stderr can break a line in two."""
    found = _JSON_PIECE.search(text)
    if found is None:
        return text
    return text[: found.start()] + UNREAD if found[0] == b'{"' else UNREAD


def of_command(words: Sequence[str]) -> Sequence[str]:
    """The agent's arguments hold its prompt, and a shell's hold what the model wrote."""
    for index, each in enumerate(words):
        if index and (program_of(words[index - 1]) or not _PLAIN_WORD.fullmatch(each)):
            return [*words[:index], "…"]
    return words
