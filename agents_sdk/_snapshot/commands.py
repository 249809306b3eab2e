"""What a snapshot may show of a coding agent's processes."""

import os
import re
from collections.abc import Sequence

_PROGRAM = re.compile(r"(claude|codex|gemini)(-code|-cli)?(@[\w.-]+|\.js|\.exe)?")
_PLAIN_WORD = re.compile(r"[\w./=-]{1,80}")


def program_of(word: str) -> str | None:
    found = _PROGRAM.fullmatch(os.path.basename(word))
    return found[1] if found else None


def agent_index(words: Sequence[str]) -> int | None:
    """Where a process's command line names an agent: first, or after its interpreter."""
    plain = [index for index, each in enumerate(words) if not each.startswith("-")]
    return next((index for index in plain[:2] if program_of(words[index])), None)


def without_prompts(words: Sequence[str]) -> Sequence[str]:
    """The agent's arguments hold its prompt, and a shell's hold what the model wrote."""
    # A process that sets its title, as npx does, has all its arguments in the first word.
    words = [*words[0].split(" "), *words[1:]] if words else words
    for index, each in enumerate(words):
        if index and (program_of(words[index - 1]) or not _PLAIN_WORD.fullmatch(each)):
            return [*words[:index], "…"]
    return words
