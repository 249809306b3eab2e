"""Listens to the processes of the tree that use the SDK."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from agents_sdk.wire.supervision import peer_pid
from session_watchdog.supervisor.descendant import Descendant
from session_watchdog.supervisor.tree import Tree, is_alive

DESCENDANTS_MAX = 400
# The socket closes a moment before the process has died, and before anyone knows how.
_DYING_SECONDS_MAX = 2.0
_STATUS_SECONDS_MAX = 0.2
# So that the daemon's verdict of silence, and its snapshot, come before any countdown ends.
_VERDICT_SECONDS = 0.5


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.setblocking(False)
    listener.bind(str(path))
    listener.listen(DESCENDANTS_MAX)
    return listener


class SdkProcesses:
    def __init__(
        self, tree: Tree, listener: socket.socket, selector: selectors.BaseSelector
    ) -> None:
        self._tree = tree
        self._listener = listener
        self._selector = selector
        self._living: dict[Descendant, None] = {}
        self._disconnected: dict[Descendant, float] = {}
        selector.register(listener, selectors.EVENT_READ, self._accept)

    def living(self) -> list[Descendant]:
        return list(self._living)

    @property
    def awaits_deaths(self) -> bool:
        return bool(self._disconnected)

    def progress_at(self, now: float) -> float:
        """A declared wait counts as progress for as long as it may last."""
        pulses = (each.pulse for each in self._living if each.pulse)
        return min(max((max(p.progress_at, p.excused_until) for p in pulses), default=0.0), now)

    def trouble(self, now: float) -> str | None:
        for each in self._living:
            if each.pulse and not each.pulse.observe:
                if each.pulse.abort_failed:
                    return f"an abort has failed in process {each.process.pid}"
                if each.silent_for(now) >= _VERDICT_SECONDS:
                    return f"process {each.process.pid} is silent"
        return None

    def discount_pause(self, seconds: float, now: float) -> None:
        """Discounts a pause of the supervisor, which most likely stopped these processes too."""
        for each in self._living:
            if each.heard_at < now:
                each.heard_at = min(each.heard_at + seconds, now)
                each.paused += seconds

    def review(self, now: float, elapsed: float, died: Callable[[str, int | None], None]) -> None:
        for each in self.living():
            if not each.is_quiet(now):
                continue
            if not is_alive(each.process):  # A child of its own may keep the socket open.
                self._disconnect(each, now)
            elif each.state() == psutil.STATUS_STOPPED:
                each.paused += elapsed
            else:
                each.request_stack()
        for each, since in list(self._disconnected.items()):
            if each.pulse and not each.pulse.closed:
                status = each.status(self._tree)
                is_dead = status is not None or not is_alive(each.process)
                patience = _STATUS_SECONDS_MAX if is_dead else _DYING_SECONDS_MAX
                if status is None and now - since < patience:
                    continue
                if is_dead:
                    died(each.pulse.holder, status)
            del self._disconnected[each]
            each.close()
            if all(other.process != each.process for other in (*self._living, *self._disconnected)):
                self._tree.ends.pop(each.process.pid, None)

    def _accept(self, now: float) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            process = self._tree.member(peer_pid(connection))
            if process is None or len(self._living) >= DESCENDANTS_MAX:
                connection.close()
                return
            connection.setblocking(False)
            descendant = Descendant(connection, process, now)
            self._living[descendant] = None
            self._tree.ends.setdefault(process.pid, None)
            self._selector.register(
                connection, selectors.EVENT_READ, partial(self._read, descendant)
            )
            self._read(descendant, now)

    def _read(self, descendant: Descendant, now: float) -> None:
        if not descendant.read(now):
            self._disconnect(descendant, now)

    def _disconnect(self, descendant: Descendant, now: float) -> None:
        self._selector.unregister(descendant.connection)
        del self._living[descendant]
        self._disconnected[descendant] = now
