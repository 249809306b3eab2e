"""Starts the command, and stays with it to its end."""

import errno
import os
import queue
import selectors
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from agents_sdk import SessionAborted
from agents_sdk.lowlevel import GRACE_SECONDS, PAUSE_SECONDS_MIN, ExternalSession
from agents_sdk.wire.keys import Keys
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.supervisor import sdk_processes, signals
from session_watchdog.supervisor.coding.resuming import Resuming
from session_watchdog.supervisor.coding.supervision import CodingAgent, advise
from session_watchdog.supervisor.command import Command
from session_watchdog.supervisor.frozen import FrozenProcesses
from session_watchdog.supervisor.instrument import Instrumented
from session_watchdog.supervisor.notify_socket import Notifications
from session_watchdog.supervisor.output import open_channels
from session_watchdog.supervisor.plan import Plan, environment_for
from session_watchdog.supervisor.stopping import Stopping
from session_watchdog.supervisor.store import Store
from session_watchdog.supervisor.tree import Tree, send

STOPPED = 124
_TURN_SECONDS = 0.04
# Passing on a heartbeat takes a moment too, and that is no progress.
_HELD_UP_SECONDS = 0.05
_NAMES_STEP = "no_progress", "wait_timeout"
# When `--kill-after` has run out before the TERM, the KILL does not wait that long again.
_TERM_SECONDS_MAX = 3.0
# The path of a Unix socket has room for little more than this.
_FOLDER_BYTES_MAX = 60


class CannotStart(Exception):
    def __init__(self, error: OSError) -> None:
        super().__init__(error.strerror)
        self.errno = error.errno


def supervise(plan: Plan, say: Callable[[str], None]) -> int:
    """Returns the status to end with. A negative one is a signal."""
    mask = signals.block()
    advise(plan.command, plan.instrument, say)
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _FOLDER_BYTES_MAX
    with tempfile.TemporaryDirectory(
        prefix="session-watchdog-", dir=None if is_short else "/tmp", ignore_cleanup_errors=True
    ) as folder:
        return _Supervisor(plan, Path(folder), mask, say).run()


class _Supervisor:
    def __init__(
        self, plan: Plan, folder: Path, mask: set[int], say: Callable[[str], None]
    ) -> None:
        self._plan = plan
        self._mask = mask
        self._say = say
        self._notifications = Notifications(folder / "notify")
        listener = sdk_processes.listen(folder / "sdk")
        self._channels = channels = open_channels(plan.pty)
        environment, self._instrumented = environment_for(plan, folder), None
        if plan.instrument is not None:
            about = {"service": plan.service, "session": plan.session, "idle": plan.idle}
            self._instrumented = Instrumented(folder / "python", about | plan.instrument, say)
            environment |= self._instrumented.environment
        try:
            self._tree = tree = Tree(
                plan.command,
                environment,
                channels[0].inlet,
                channels[-1].inlet,
                mask,
            )
        except OSError as error:
            raise CannotStart(error) from None

        keys = Keys(plan.namespace)
        name = plan.session or f"{plan.service[:48]}-{tree.pid}"
        self._agent = CodingAgent(plan.command, tree, say)
        command = Command(tree, self._agent)
        self._session = ExternalSession(
            command,
            plan.redis,
            keys,
            service=plan.service,
            id=name,
            idle=plan.idle,
            timeout=plan.timeout,
            plan=plan.instrument,
        )
        if plan.instrument is not None:
            self._agent.instrument(self._session, plan.instrument)
        self._selector = selector = selectors.DefaultSelector()
        self._sdk_processes = sdk_processes.SdkProcesses(tree, listener, selector)
        self._store = Store(plan.redis, keys, say)
        self._frozen = FrozenProcesses(
            command, self._store, self._session, self._sdk_processes.living
        )
        self._signals: queue.SimpleQueue[tuple[int, bool]] = queue.SimpleQueue()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        selector.register(
            self._wakeup_reader, selectors.EVENT_READ, lambda _: self._wakeup_reader.recv(4096)
        )
        selector.register(self._notifications.socket, selectors.EVENT_READ, self._notified)
        self._stopping: Stopping | None = None
        self._resuming: Resuming | None = None
        self._stopped_status = STOPPED
        self._passed_on: set[int] = {signal.SIGPIPE}
        self._wants_to_suspend = False
        self._turned_at = time.monotonic()

    def run(self) -> int:
        tree, session = self._tree, self._session
        signals.listen(self._deliver)
        for channel in self._channels:
            channel.start(
                partial(self._saw, self._agent.follower.new_stream()), self._output_failed
            )
        session.start()
        self._frozen.start()
        while not self._has_ended(self._turn()):
            pass
        assert tree.status is not None
        for channel in self._channels:
            channel.close_inlet()
            channel.drain()
        self._turn(wait=0)
        while self._sdk_processes.awaits_deaths:
            self._turn(wait=_TURN_SECONDS / 4)
        self._read_last_lines()
        self._end_session(tree.status)
        self._passed_on.clear()
        while not all(channel.is_done for channel in self._channels):
            self._turn(wait=_TURN_SECONDS / 4)
            if ending := self._passed_on & signals.ENDING:
                return -ending.pop()
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        for channel in self._channels:
            channel.hand_over()
            if self._stopping or tree.status < 0:
                channel.restore_terminal()
        was_aborted = tree.status != 0 and self._instrumented and self._instrumented.aborted
        is_over_budget = session.aborted and session.aborted.reason == "budget_exhausted"
        if is_over_budget and not self._stopping:
            self._say("The command ended, but had spent past its budget.")
        is_stopped = self._stopping or was_aborted or is_over_budget
        return self._stopped_status if is_stopped else tree.status

    def _saw(self, follow: Callable[[bytes], None], data: bytes) -> None:
        follow(data)
        if self._instrumented:
            self._instrumented.note_output()
        if not self._agent.follower.is_agent_at_work:
            self._session.progress()

    def _read_last_lines(self) -> None:
        """An agent's bill comes last. A slow reader must not keep the session open for long."""
        give_up_at = time.monotonic() + GRACE_SECONDS
        while self._instrumented and not all(channel.is_done for channel in self._channels):
            if self._agent.follower.is_reading:
                give_up_at = time.monotonic() + GRACE_SECONDS
            elif time.monotonic() >= give_up_at:
                break
            self._turn(wait=_TURN_SECONDS / 4)

    def _turn(self, wait: float = _TURN_SECONDS) -> float:
        ready = self._selector.select(wait)
        now = time.monotonic()
        elapsed, self._turned_at = now - self._turned_at, now
        for key, _ in ready:
            key.data(now)
        if elapsed >= PAUSE_SECONDS_MIN:
            self._sdk_processes.discount_pause(elapsed, now)
        self._tree.reap()
        while not self._signals.empty():
            self._take_signal(*self._signals.get())
        # The shell must not get the terminal back before the command has let go of it.
        if self._wants_to_suspend and self._tree.is_stopped:
            self._wants_to_suspend = False
            signals.suspend()
            self._tree.forward(signal.SIGCONT)
        self._notifications.ping(now)
        if self._instrumented:
            self._instrumented.review()
            self._instrumented.share_output(self._agent.follower.last_lines, now)
        self._sdk_processes.review(now, elapsed, self._died)
        # While our own output is blocked, the command cannot write either, so count that as
        # progress.
        is_held_up = any(each.busy_since < now - _HELD_UP_SECONDS for each in self._channels)
        self._session.progress(now if is_held_up else self._sdk_processes.progress_at(now))
        return now

    def _died(self, holder: str, status: int | None) -> None:
        is_implicit = self._instrumented is not None and self._instrumented.has_opened(holder)
        self._frozen.report_death(holder, status, is_implicit)

    def _has_ended(self, now: float) -> bool:
        if self._stopping is not None:
            return self._stopping.advance(now)
        seconds, stop = self._plan.kill_after, self._session.aborted
        if self._resuming is not None:
            return self._resume(self._resuming, now)
        if self._tree.status is not None:
            return True
        if stop is None and (stall := self._session.stall):
            self._session.await_resume(True)
            command = self._agent.prepare_resume(stall)
            self._resuming = Resuming(stall, command, self._tree, now, seconds)
            return False
        if stop is None:
            self._agent.review(self._session)
            living = [each.process.pid for each in self._sdk_processes.living()]
            if trouble := self._instrumented and self._instrumented.trouble(living):
                self._session.count_down(trouble, min(seconds, GRACE_SECONDS))
            else:
                self._session.count_down(self._sdk_processes.trouble(now), seconds)
            return False
        if stop.reason == "step_timeout":
            seconds = min(seconds, _TERM_SECONDS_MAX)
        if stop.reason == "exit_timeout" and (status := self._agent.result_status) is not None:
            self._stopped_status = status
        self._stopping = Stopping(self._tree, now, seconds)
        self._announce(stop)
        return self._stopping.advance(now)

    def _announce(self, stop: SessionAborted) -> None:
        why = stop.step if stop.reason == "step_timeout" else stop.reason
        step = f" in {stop.step}" if stop.step and stop.reason in _NAMES_STEP else ""
        place = f" at {stop.stuck_at}" if stop.stuck_at else ""
        self._say(f"Stopping the command: {why}{step}{place} (incident {stop.incident_id}).")

    def _resume(self, resuming: Resuming, now: float) -> bool:
        """Returns whether the command has ended, which it has not."""
        if stop := self._session.aborted:
            self._stopping = resuming.stopping
            self._announce(stop)
        elif self._passed_on & signals.ENDING:
            resuming.stall.give_up()
        elif resuming.is_due(now):
            self._agent.follower.stop_following()
            if self._agent.follower.is_mid_line:
                with suppress(OSError):
                    os.write(self._channels[0].inlet, b"\n")
            try:
                # The prompt may have come on stdin.
                self._tree.start(resuming.command, stdin=subprocess.DEVNULL)
            except OSError as error:
                self._say(f"Cannot resume the agent: {error.strerror}.")
                resuming.stall.give_up()
            else:
                self._resuming = None
                self._session.await_resume(False)
                resuming.stall.save()
        return False

    def _end_session(self, status: int) -> None:
        self._frozen.finish()
        is_crash = status < 0 and -status not in self._passed_on and self._stopping is None
        # If the command's own sessions already report the crash, do not report it twice.
        if is_crash and status not in self._frozen.reported:
            self._session.abandon()
            with suppress(*REDIS_ERRORS):
                self._store.report_death(self._session.holder_id, status)
        else:
            self._session.end(status != 0, was_told_to_stop=signal.SIGTERM in self._passed_on)

    def _notified(self, now: float) -> None:
        if self._notifications.read():
            self._session.progress(now)

    def _deliver(self, number: int, is_typed: bool) -> None:
        self._signals.put((number, is_typed))
        with suppress(BlockingIOError):
            self._wakeup_writer.send(b"!")

    def _take_signal(self, number: int, is_typed: bool) -> None:
        if number == signal.SIGCHLD:
            return
        self._passed_on.add(number)
        if number in (signal.SIGTSTP, signal.SIGCONT):
            self._wants_to_suspend = number == signal.SIGTSTP
        # The terminal's own SIGWINCH came before the new size had reached our side of it.
        resized = [
            number in (signal.SIGWINCH, signal.SIGCONT) and each.resize() for each in self._channels
        ]
        if any(resized):
            send(self._tree.members(), signal.SIGWINCH)
        if not is_typed and not (number == signal.SIGWINCH and any(resized)):
            self._tree.forward(number)

    def _output_failed(self, error: OSError) -> None:
        if error.errno != errno.EPIPE:
            self._say(f"The command's output cannot be written ({error.strerror}).")
        elif self._tree.status is None:
            # A pseudo-terminal sends none, so `run -- yes | head` would end with an error.
            self._tree.forward(signal.SIGPIPE)
