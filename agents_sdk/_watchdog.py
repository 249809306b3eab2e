"""The entry point: one `Watchdog` for a process, and a session for each piece of work."""

import atexit
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath
from types import TracebackType
from typing import Any, Self

from agents_sdk import wire
from agents_sdk._abort import main_thread, timeouts
from agents_sdk._hooks import switch
from agents_sdk._keeper.beating.health import Health
from agents_sdk._keeper.beating.redis_import import redis_import
from agents_sdk._keeper.runner import Runner
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.budget import Budget, Price
from agents_sdk._model.run import Holder
from agents_sdk._runtime.frames import calling_file, frame_at, module_of
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._session.session import Request, Session
from agents_sdk._util import checks
from agents_sdk.integrations._calls.blind_spots import blind_spots
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.vitals import Vitals
from agents_sdk.workflow._checkpoints.checkpoints import Checkpoints, ProgramCheckpoints, Stages

LEASE_SECONDS_MIN = 0.1
SECONDS_MAX = 86_400
RECOVER_MAX = 1_000

_open: dict["Watchdog", None] = {}
# Not the shared one, which a host may seed.
_random = random.Random()


class Watchdog:
    """Watches this process's sessions, through one keeper that beats their leases into Redis.

    `lease` is how long after its last beat the process counts as silent. `abort_grace` is how long
    an abort may take before it has failed. `observe` alerts and takes snapshots but never aborts.
    `interrupt=False` forbids the signal and the injected exception that free blocking code.
    `checkpoints` is the URL of the store behind `Session.once`. With `enforce_offline`, this
    process judges its own sessions while Redis or the daemon is away.
    """

    _make_runner: Callable[[Settings, RedisAddress, Keys], Runner] = staticmethod(Runner)

    def __init__(
        self,
        url: str | None = None,
        *,
        service: str | None = None,
        namespace: str | None = None,
        lease: float = 15,
        abort_grace: float = 5,
        observe: bool = False,
        interrupt: bool = True,
        checkpoints: str | None = None,
        enforce_offline: bool = False,
    ) -> None:
        if url is None:
            url = os.environ.get(wire.REDIS_URL_VARIABLE) or wire.DEFAULT_REDIS_URL
        if namespace is None:
            namespace = os.environ.get(wire.NAMESPACE_VARIABLE) or wire.DEFAULT_NAMESPACE
        self._address = RedisAddress.parse(url)
        self._keys = Keys(namespace)
        self._settings = Settings(
            wire.checked_name("service", _program_name() if service is None else service),
            checks.seconds_between("lease", lease, LEASE_SECONDS_MIN, SECONDS_MAX),
            checks.seconds_between("abort_grace", abort_grace, 0.01, SECONDS_MAX),
            bool(interrupt),
        )
        self._observe = bool(observe)
        self._heard_policy = None
        if enforce_offline:
            from agents_sdk._keeper.offline.heard_policy import HeardPolicy

            self._heard_policy = HeardPolicy()
        kind = ProgramCheckpoints if service is None else Checkpoints
        self._stages = Stages(
            kind(checkpoints, namespace=namespace, service=self._settings.service)
        )
        redis_import.import_here_if_needed()
        if interrupt and not observe:
            main_thread.take_signal()
        self._start_lock = threading.RLock()
        self._runner: Runner | None = None
        self._is_closed = False
        self._instrumented: dict[str, Any] = {}
        self._maker = calling_file(frame_at(1)), module_of(frame_at(1)).partition(".")[0]
        """The file and the package that stand for the user's code in sessions that we open."""
        self._job_hosts: list[str] = []
        _open[self] = None
        switch.turn_on(self)
        self._running()

    def session(
        self,
        id: str | None = None,
        *,
        idle: float | None = None,
        timeout: float | None = None,
        warn_after: float | None = None,
        max_task_age: float | None = None,
        max_repeats: float | None = None,
        recover: int | None = None,
        budget: Budget | None = None,
        labels: Mapping[str, str] | None = None,
        observe: bool | None = None,
        parent: Session | bool | None = True,
    ) -> Session:
        """One piece of work, for `with` or `async with`. For a limit, None inherits.

        `idle` is the longest time without progress, 300 s if none is inherited. `timeout` is a cap
        that progress cannot extend. `warn_after` and `max_task_age` are the ages at which a step
        and a task are warned of. `recover` is how many stalls it survives, 0 if none is inherited:
        only the stalled step is stopped. Opened inside another session it is that one's child,
        unless `parent=False`.
        """
        if parent is not True and not isinstance(parent, Session | bool | None):
            raise TypeError(f"parent={parent!r} is not a session. Pass a Session, or False.")
        if budget is not None and not isinstance(budget, Budget):
            raise TypeError(f"budget={budget!r} is not a Budget. Pass Budget(tokens=100_000).")
        if observe is False and self._settings.interrupt:
            main_thread.take_signal()
        return Session(
            Request(
                self._holder,
                _new_id() if id is None else wire.checked_name("session id", id),
                None if idle is None else checks.seconds("idle", idle),
                None if timeout is None else checks.seconds("timeout", timeout),
                None if warn_after is None else checks.seconds("warn_after", warn_after),
                None if max_task_age is None else checks.seconds("max_task_age", max_task_age),
                None if max_repeats is None else checks.count("max_repeats", max_repeats, 2),
                {} if labels is None else checks.labels(labels),
                observe,
                self._observe,
                True if parent is None else parent,
                budget,
                self._stages,
                id is None,
                calling_file(frame_at(1)),
                None if recover is None else _recoveries(recover),
            )
        )

    @property
    def checkpoints(self) -> Checkpoints:
        """This service's stored stages, to list, forget and prune."""
        return self._stages.checkpoints

    def instrument(
        self,
        *names: str,
        first_token: float | None = None,
        token_gap: float | None = None,
        tool: float | None = None,
        tools: Mapping[str, float] | None = None,
        human: float | None = None,
        prices: Mapping[str, Price] | None = None,
        spend: bool = True,
    ) -> None:
        """Makes steps of the model calls, tools and graph nodes in this watchdog's sessions.

        `names` are any of "langchain", "openai-agents", "pydantic-ai", "crewai", "google-adk",
        "smolagents", "openai", "anthropic", "google-genai", "bedrock", "litellm" and "mcp", and by
        default all. `first_token`, `token_gap`, `tool` and, by a tool's name, `tools`
        replace the idle limit. `human` caps a wait for a person. Usage is spent, at `prices` by
        the model's name, unless `spend` is false.
        """
        from agents_sdk.integrations import _switch
        from agents_sdk.integrations._calls import options

        terms = options.CallOptions.checked(
            first_token, token_gap, tool, tools, human, prices, spend
        )
        _switch.turn_on(self._instrumented, names, terms)

    def uninstrument(self, *names: str) -> None:
        """Undoes `instrument`, for these names or for all. `close` does so too."""
        if self._instrumented or names:
            from agents_sdk.integrations import _switch

            _switch.turn_off(self._instrumented, names)

    def watch_jobs(
        self,
        *hosts: str,
        jobs: Mapping[str, float | Mapping[str, Any]] | None = None,
        exclude: Iterable[str] = (),
        **options: Any,
    ) -> None:
        """Gives each job of "celery", "rq", "dramatiq" or "arq" a session with the job's id.

        `options` are those of `session`. By a job's name, `jobs` gives another idle limit or a dict
        of other options, and `exclude` leaves it unwatched. A `*` in a name matches any text.
        """
        from agents_sdk._hosts.jobs import switch as job_hosts

        job_hosts.turn_on(self, hosts, jobs, exclude, options)
        self._job_hosts += (each for each in hosts if each not in self._job_hosts)

    def health(self) -> Health:
        """Whether Redis and a daemon were there at the latest beat. It never waits."""
        from agents_sdk.integrations._clients.unwatched import unwatched_clients

        found = *blind_spots(), *unwatched_clients(list(self._instrumented))
        return replace(self._running().health(), blind_spots=found)

    def _vitals(self) -> Vitals:
        return self._running().vitals()

    def close(self) -> None:
        """Sends what is left, for a few seconds at most, and stops. It also runs at exit."""
        self._close(is_hasty=False)

    def _close(self, is_hasty: bool) -> None:
        self._is_closed = True
        _open.pop(self, None)
        self.uninstrument()
        if self._job_hosts:
            from agents_sdk._hosts.jobs import switch as job_hosts

            job_hosts.turn_off(self)
        if self._runner is not None:
            self._runner.close(is_hasty)
        self.checkpoints.close()
        switch.turn_off(self, None if timeouts.is_timing() else switch.TIMED_CALLS)
        if not _open:
            main_thread.return_signal()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def _holder(self) -> Holder:
        runner = self._runner or self._running()
        # A loop is never kept waiting. Its session's limits count from its start all the same.
        if redis_import.is_pending and running_loop() is None:
            redis_import.wait()
        return runner.holder

    def _running(self) -> Runner:
        with self._start_lock:
            if self._runner is None:
                self._runner = self._make_runner(self._settings, self._address, self._keys)
                self._runner.holder.abort_grace = self._settings.abort_grace
                self._runner.holder.may_interrupt = self._settings.interrupt
                self._runner.holder.instrumented = self._instrumented
                self._runner.holder.job_hosts = self._job_hosts
                if self._heard_policy is not None:
                    self._runner.enforce_offline(self._heard_policy)
                if self._is_closed:
                    self._runner.holder.closed = True
                else:
                    self._runner.start()
                    _close_with_multiprocessing_child(self)
            return self._runner

    def _forget_parent_process(self) -> None:
        """The child gets a keeper of its own when it first needs one."""
        if self._runner is not None:
            self._runner.disown()
        self._start_lock = threading.RLock()
        self._runner = None


def _new_id() -> str:
    """`os.urandom` would give up the GIL. The time tells apart the clones of a machine's image."""
    return (_random.getrandbits(64) ^ time.monotonic_ns()).to_bytes(8).hex()


def _recoveries(recover: int) -> int:
    if checks.count("recover", recover, 0) > RECOVER_MAX:
        raise ValueError(
            f"recover={recover!r} is too many: a session that always stalls must end some time."
            f" Give 0 to {RECOVER_MAX}."
        )
    return int(recover)


def _program_name() -> str:
    path = PurePath(sys.argv[0] if sys.argv else "")
    name = path.parent.name if path.stem == "__main__" else path.stem
    return name.encode(errors="replace").decode()[:64] if name and name[0] != "-" else "python"


def _close_with_multiprocessing_child(watchdog: Watchdog) -> None:
    """Such a child leaves through `os._exit`, which skips `atexit`."""
    util, process = (
        sys.modules.get("multiprocessing.util"),
        sys.modules.get("multiprocessing.process"),
    )
    if util and process and process.parent_process() is not None:
        util.Finalize(None, watchdog.close, exitpriority=-100)


def _close_all() -> None:
    for watchdog in list(_open):
        watchdog.close()


def _after_fork() -> None:
    _random.seed()
    for watchdog in list(_open):
        watchdog._forget_parent_process()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
