"""What a coding agent's command line says, and the one that resumes it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_PROGRAM = re.compile(r"(claude|codex|gemini)(-code|-cli)?(@[\w.-]+|\.js|\.exe)?")


@dataclass(frozen=True)
class _Syntax:
    switches: str
    """The options that take no value. Any other takes one, unless an option follows it."""
    lists: str
    first_run_only: str
    """The options that give the prompt, or choose or make the session."""
    unsaved: str = ""


_SYNTAX = {
    "claude": _Syntax(
        "-p --print -c --continue --verbose --bare --brief --chrome --no-chrome --ide --restricted"
        " --safe-mode --fork-session --include-partial-messages --include-hook-events"
        " --dangerously-skip-permissions --allow-dangerously-skip-permissions"
        " --allow-account-switch --disable-slash-commands --exclude-dynamic-system-prompt-sections"
        " --forward-subagent-text --no-session-persistence --replay-user-messages"
        " --strict-mcp-config",
        "--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --betas"
        " --file --mcp-config --tools",
        "-c --continue -r --resume --session-id --fork-session --from-pr",
        "--no-session-persistence",
    ),
    "codex": _Syntax(
        "--json --experimental-json --oss --full-auto --yolo --search --strict-config --trust"
        " --approve-for-me --dangerously-bypass-approvals-and-sandbox --worktree --last --all"
        " --dangerously-bypass-hook-trust --skip-git-repo-check --ephemeral --ignore-user-config"
        " --ignore-rules --uncommitted",
        "-i --image",
        "-i --image --last --all --uncommitted --base --commit --title",
        "--ephemeral",
    ),
    "gemini": _Syntax(
        "-d --debug -s --sandbox -y --yolo --skip-trust --screen-reader --raw-output"
        " --accept-raw-output-risk",
        "-e --extensions --policy --admin-policy --allowed-tools --allowed-mcp-server-names"
        " --include-directories",
        "-p --prompt -r --resume --session-id --session-file",
    ),
}


def program_of(word: str) -> str | None:
    found = _PROGRAM.fullmatch(os.path.basename(word))
    return found[1] if found else None


class CommandLine:
    def __init__(self, program: str, start: Sequence[str], arguments: Sequence[str]) -> None:
        """`start` ends with the program, and may have `npx`, `env` or the like before it."""
        self.program = program
        self._start = start
        self._syntax = _SYNTAX[program]
        self._plain: list[str] = []
        self._options = list(self._parse(list(arguments)))

    @classmethod
    def find(cls, command: Sequence[str]) -> "CommandLine | None":
        for index, word in enumerate(command):
            # Not `--user claude`, `-v /home/claude` or the like.
            follows = command[index + 1 : index + 2]
            is_value = index and command[index - 1].startswith("-") and "@" not in word
            if (program := program_of(word)) and not (is_value or any(map(program_of, follows))):
                return cls(program, command[: index + 1], command[index + 1 :])
        return None

    def _parse(self, rest: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Each option's name, and its words as they were given."""
        while rest:
            word = rest.pop(0)
            if word == "--":
                self._plain += rest
                return
            if not _is_option(word):
                self._plain.append(word)
                continue
            name, has_value, _ = word.partition("=")
            words = [word]
            while rest and not (has_value or _is_option(rest[0])):
                if name in self._syntax.switches.split():
                    break
                words.append(rest.pop(0))
                if name not in self._syntax.lists.split():
                    break
            yield name, words

    def value(self, *names: str) -> str | None:
        """Empty for an option without one, and None for one that is not there."""
        for name, words in reversed(self._options):
            if name in names:
                return words[1] if len(words) > 1 else words[0].partition("=")[2]
        return None

    @property
    def model(self) -> str:
        return self.value("-m", "--model") or ""

    @property
    def takes_more_prompts(self) -> bool:
        return self.value("--input-format") == "stream-json"

    def advice(self, is_instrumented: bool, has_token_gap: bool) -> str | None:
        """What is wrong with its format, and the flags that mend it."""
        silent = "{} prints nothing until it ends, which looks like a stall. Give it `{}`."
        unread = "--instrument cannot see the steps of {} in this format. Give it `{}`."
        if self.program == "codex":
            is_unread = self.value("--json", "--experimental-json") is None
            if is_instrumented and is_unread and self._plain[:1] in (["exec"], ["e"]):
                return unread.format("Codex", "--json")
            return None
        form = self.value("-o", "--output-format")
        if self.program == "gemini":
            if form == "json":
                return silent.format("Gemini CLI", "--output-format stream-json")
            if is_instrumented and form != "stream-json" and self.value("-p", "--prompt"):
                return unread.format("Gemini CLI", "--output-format stream-json")
        elif form != "stream-json" and self.value("-p", "--print") is not None:
            flags = "--output-format stream-json --verbose --include-partial-messages"
            return silent.format("Claude Code", flags)
        elif form and has_token_gap and self.value("--include-partial-messages") is None:
            return (
                "Claude Code shows no tokens, so --first-token limits each whole reply and"
                " --token-gap does nothing. Give it `--include-partial-messages`."
            )
        return None

    @property
    def why_not_resumable(self) -> str | None:
        if self.value(self._syntax.unsaved) is not None:
            return f"it saves no session. Leave out `{self._syntax.unsaved}`"
        if self.value("-w", "--worktree") is not None:
            return "it would start in another folder. Make the worktree first, and start it there"
        if self.takes_more_prompts:
            return "it reads its prompts from another program, which must resume it"
        return None

    def resuming(self, session: str, message: str) -> list[str]:
        """With the same options, and with `message` in place of the prompt."""
        dropped = self._syntax.first_run_only.split()
        kept = [word for name, words in self._options if name not in dropped for word in words]
        arguments = {
            "claude": [message, *kept, "--resume", session],
            "codex": [*self._around_exec(dropped), "resume", session, message],
            "gemini": [*kept, "--resume", session, "--prompt", message],
        }
        return [*self._start, *arguments[self.program]]

    def _around_exec(self, dropped: list[str]) -> list[str]:
        """Codex takes a few options only before `exec`, and the rest only after it."""
        before, after = [], []
        for name, words in self._options:
            if name in ("-a", "--ask-for-approval", "--search"):
                before += words
            elif name not in dropped:
                after += words
        return [*before, "exec", *after]


def _is_option(word: str) -> bool:
    """A prompt may begin with a dash too, as a list in Markdown does."""
    return bool(re.match(r"--?[A-Za-z][\w.-]*(=|$)|--$", word))
