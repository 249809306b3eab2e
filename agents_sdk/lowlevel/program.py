"""Under `session-watchdog run --instrument`: one session for a program that opens none itself.

It opens at the first call that is in no other session, and lasts until the process ends. Its own
body has no idle limit, since the supervisor judges that and also sees the program's output.
"""

import atexit
import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from agents_sdk._abort.release import add_release
from agents_sdk._model.abort import Release
from agents_sdk._model.run import NOWHERE, Run, Scope, current
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._session.entry import close_run
from agents_sdk._session.session import IDLE_DEFAULT
from agents_sdk._session.tracing import TRACE_MODULE, join_trace
from agents_sdk._watchdog import Watchdog
from agents_sdk.integrations._calls.calls import Call, Program
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._switch import refresh
from agents_sdk.lowlevel._plan import options_of
from agents_sdk.wire.supervision import DEFAULT_IDLE_VARIABLE


class _Session:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.plan = json.loads((folder / "plan.json").read_text())
        self._watchdog: Watchdog | None = None
        self._start_over()

    def _start_over(self) -> None:
        self._lock = threading.RLock()
        self._run: Run | None = None
        self._is_open = False

    def prepare(self) -> None:
        """Ahead of the first call, so that the tasks around that call are known for its own."""
        run = self._prepared()
        if current.get() is NOWHERE and running_loop() is None:
            current.set(run.root)
        os.register_at_fork(after_in_child=self._start_over)

    def _prepared(self) -> Run:
        if self._run is None:
            self._watchdog = self._watchdog or Watchdog(service=self.plan["service"])
            name = f"{self.plan['session'] or self.plan['service'][:48]}:{os.getpid()}"
            options = options_of(name, self.plan)
            session = self._watchdog.session(name)
            self._run = run = Run(self._watchdog._holder(), options, "program", session)
            session._run, run.root.outer = run, NOWHERE
            run.block.enter(threading.main_thread().ident or 0, None)
            run.diagnostics.show_output(self._last_output)
        return self._run

    def _last_output(self) -> list[str]:
        with suppress(OSError):
            return (self._folder / "output").read_text(errors="replace").split("\n")[:-1]
        return []

    def root(self) -> Scope:
        with self._lock:
            run = self._prepared()
            if not self._is_open:
                self._is_open = True
                self._open(run)
        return run.root

    def _open(self, run: Run) -> None:
        run.open(run.block.thread)
        if TRACE_MODULE in sys.modules:
            join_trace(run)
        add_release(run, Release(lambda _: self._tell_supervisor(run)))
        with suppress(OSError):
            self._marker(run).touch()
        run.register()
        # After the watchdog's own, and so called before it.
        atexit.register(self._close, run)
        process = sys.modules.get("multiprocessing.process")
        if process and process.parent_process() is not None:  # It will skip `atexit`.
            sys.modules["multiprocessing.util"].Finalize(None, self._close, (run,), exitpriority=0)

    def _close(self, run: Run) -> None:
        if run.closed:
            return
        if close_run(run):
            self._tell_supervisor(run)
        assert self._watchdog is not None
        self._watchdog.close()
        with suppress(OSError):
            self._marker(run).unlink()

    def _marker(self, run: Run) -> Path:
        """Tells the supervisor to close the session, should the process end without doing so."""
        return self._folder / "holders" / run.holder.id

    def _tell_supervisor(self, run: Run) -> None:
        if stop := run.stop:
            draft = self._folder / f"draft-{os.getpid()}-{threading.get_ident()}"
            with suppress(OSError):
                draft.write_text(str(stop.error(run.options.id)), errors="replace")
                draft.rename(self._folder / "aborted" / str(os.getpid()))


def start(folder: str) -> None:
    session = _Session(Path(folder))
    idle = IDLE_DEFAULT if DEFAULT_IDLE_VARIABLE in os.environ else session.plan["idle"]
    Call.program = Program(session.root, CallOptions.checked(**session.plan["terms"]), idle)
    session.prepare()
    refresh()
