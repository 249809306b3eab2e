"""What `run` does about a coding agent: advises, ends one that lingers, resumes one that stalls."""

import signal
from collections.abc import Callable, Sequence
from functools import partial

from agents_sdk.lowlevel import ExternalSession, Stall
from agents_sdk.lowlevel.coding import backoff, message_for_model
from agents_sdk.wire import Json
from session_watchdog.supervisor.coding.command_lines import CommandLine
from session_watchdog.supervisor.coding.follower import Follower
from session_watchdog.supervisor.tree import Tree, send

EXIT_GRACE_SECONDS = 10.0


def advise(command: Sequence[str], instrument: Json | None, say: Callable[[str], None]) -> None:
    """Before the command starts."""
    if (line := CommandLine.find(command)) is None:
        return
    has_token_gap = bool(instrument and instrument["terms"]["token_gap"])
    if advice := line.advice(instrument is not None, has_token_gap):
        say(advice)
    if instrument and instrument["recover"] and line.why_not_resumable:
        say(f"--recover cannot resume this agent, since {line.why_not_resumable}.")


class CodingAgent:
    """It does nothing until an agent's lines are seen, so there is one for every command."""

    def __init__(self, command: Sequence[str], tree: Tree, say: Callable[[str], None]) -> None:
        self._line, self._say = CommandLine.find(command), say
        self._takes_more_prompts = "--input-format stream-json" in " ".join(command).replace(
            "=", " "
        )
        self.follower = Follower(tree, self._line, say)
        self._has_explained = False

    def instrument(self, session: ExternalSession, options: Json) -> None:
        has_budget = any(each is not None for each in options["budget"].values())
        self.follower.make_steps(partial(session.follow, terms=options["terms"]), has_budget)

    def review(self, session: ExternalSession) -> None:
        follower = self.follower
        follower.review()
        processes = follower.processes
        if follower.status is None or processes is None:
            session.await_input(False)
            session.await_exit(None)
        elif self._takes_more_prompts or processes.takes_more_prompts:
            session.await_input(True)
        else:
            session.await_exit(EXIT_GRACE_SECONDS if processes.lingers() else None)

    @property
    def result_status(self) -> int | None:
        """For an agent that lingered. None if a script around it may have had more to do."""
        processes = self.follower.processes
        is_cut_short = processes and processes.is_in_script and self._line is None
        return None if is_cut_short else self.follower.status

    def can_resume(self) -> bool:
        """From the keeper, at a stall."""
        follower, line = self.follower, self._line
        if follower.processes is None or follower.status is not None:
            return False
        if line is not None and line.program == follower.program and follower.processes.is_known:
            return line.why_not_resumable is None
        if not self._has_explained:
            self._has_explained = True
            self._say(
                "--recover cannot resume an agent that a script, a container or ssh starts. Put"
                f" `session-watchdog run` in there, right in front of `{follower.program}`."
            )
        return False

    def prepare_resume(self, stall: Stall) -> list[str]:
        """Returns the command that resumes it."""
        assert self._line is not None
        processes = self.follower.processes
        tool = self.follower.stop_following(failed=True)
        if processes and self._line.program == "gemini":
            # On TERM it would erase the whole turn, the prompt too, from its saved session.
            send(reversed(processes.own), signal.SIGKILL)
        self._say(
            f"Stopping the agent: {stall.reason} in {stall.step} (incident {stall.incident_id})."
            f" Its session {self.follower.session} resumes {backoff(stall.number):g} s later."
        )
        return self._line.resuming(self.follower.session, message_for_model(tool))
