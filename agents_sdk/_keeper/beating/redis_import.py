"""Imports redis-py on a thread of its own, while the host goes on with its start.

A first session outside an event loop waits for it, since an import beside a busy one is slow.
"""

import atexit
import importlib
import importlib.util
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextvars import Context
from functools import partial

from agents_sdk._keeper.beating.client import make_client
from agents_sdk._runtime import imports
from agents_sdk._util.callback_threads import THREAD_PREFIX, CallbackThreads, rest
from agents_sdk.wire import DEFAULT_REDIS_URL
from agents_sdk.wire.address import RedisAddress

WAIT_SECONDS_MAX = 5.0
FORK_WAIT_SECONDS_MAX = 30.0
_RETRY_SECONDS = 1.0
# redis-py imports parts of the other two, and a host may import any of them meanwhile.
_PACKAGES = "redis", "importlib", "opentelemetry"
# uWSGI forks without telling Python, and under the others a thread is only a greenlet.
_HOSTS_WITHOUT_THREADS = "uwsgi", "gevent.monkey", "eventlet"


def _import_all() -> None:
    """Also what redis-py imports on first use, so that the keeper's threads import nothing."""
    # The package before any part of it, as `_keep_apart` has the host do.
    importlib.import_module("redis")
    make_client(RedisAddress.parse(DEFAULT_REDIS_URL), 1)  # It does no I/O.


def _is_worth_a_thread() -> bool:
    if any(each in sys.modules for each in ("redis", *_HOSTS_WITHOUT_THREADS)):
        return False
    try:
        return importlib.util.find_spec("redis") is not None
    except OSError:  # Out of file descriptors, which the thread can wait out.
        return True


def _forget_parts() -> None:
    """A failed import leaves them behind, and the next would not bind them to the package."""
    for name in list(sys.modules):
        if name.startswith("redis.") and "redis" not in sys.modules:
            sys.modules.pop(name, None)


class RedisImport:
    def __init__(self) -> None:
        self.is_pending = True
        """Whether a session that opens now must call `wait`."""
        self.done_at = -math.inf
        self._has_begun = False
        self._tried, self._done = threading.Event(), threading.Event()
        self._importing = threading.Lock()
        """Held during each try, and across `fork()`."""
        self._forker: int | None = None

    def import_here_if_needed(self) -> None:
        """Where that is quick, or no thread can do it. It raises if redis-py is not installed."""
        if not self._has_begun and not _is_worth_a_thread():
            _import_all()
            self._note_done()

    def begin(self) -> None:
        self.import_here_if_needed()
        if self._has_begun:
            return
        self._has_begun = True
        self._take_turn()
        job, name = partial(Context().run, self._run), f"{THREAD_PREFIX}-import"
        try:
            threading.Thread(target=job, name=name, daemon=True).start()
        except RuntimeError:  # Out of threads.
            self._try()

    def wait(self) -> None:
        """Until the first try has ended. Only the first callers can be kept waiting."""
        if self._has_begun and self.is_pending:
            self._tried.wait(WAIT_SECONDS_MAX)
            self.is_pending = False

    def after_first_try(self, job: Callable[[], None]) -> None:
        """For the keeper, which would take the silence until then for an outage."""
        self._tried.wait(WAIT_SECONDS_MAX)
        job()

    def then(self, job: Callable[[], None]) -> None:
        """For a thread that has nothing to do without redis-py."""
        self._done.wait()
        job()

    def _take_turn(self) -> None:
        self._importing.acquire()
        imports.before_each_import(self._keep_apart)

    def _keep_apart(self, name: str) -> None:
        """Python locks a module before its package. So if one thread imports `a.b` while another
        imports `a`, which needs `a.b`, one of them fails on half a module.
        """
        if "." in name and name.partition(".")[0] in _PACKAGES:
            __import__(name.rpartition(".")[0])
        elif name in _HOSTS_WITHOUT_THREADS:
            # Its patches would change who owns the locks of an import that is under way.
            self.wait()

    def _run(self) -> None:
        if (error := self._try()) is not None:
            message = "redis-py could not be imported. Sessions run unwatched until it can be."
            CallbackThreads().log(logging.WARNING, message, error)
        while not self._done.is_set():
            rest(_RETRY_SECONDS)
            self._take_turn()
            self._try()

    def _try(self) -> Exception | None:
        """It fails if the process is out of file descriptors, for one."""
        try:
            _import_all()
            self._note_done()
        except Exception as error:
            _forget_parts()
            return error
        finally:
            imports.before_each_import(None)
            self._importing.release()
            self._tried.set()
        return None

    def _note_done(self) -> None:
        self.done_at, self._has_begun, self.is_pending = time.monotonic(), True, False
        self._done.set()
        self._tried.set()

    def _before_fork(self) -> None:
        """Or the child would have half a module, under a lock that nobody will release."""
        if not self._done.is_set() and self._importing.acquire(timeout=FORK_WAIT_SECONDS_MAX):
            self._forker = threading.get_ident()

    def _after_fork_in_parent(self) -> None:
        if self._forker == threading.get_ident():
            self._forker = None
            self._importing.release()

    def _after_fork_in_child(self) -> None:
        imports.before_each_import(None)
        RedisImport.__init__(self)


redis_import = RedisImport()

# A daemon thread that is stopped in an import keeps locks which the interpreter's exit may need.
atexit.register(redis_import.wait)
if hasattr(os, "register_at_fork"):
    # Registered after those of `logging`, and so called before that takes a lock which we need.
    os.register_at_fork(
        before=redis_import._before_fork,
        after_in_parent=redis_import._after_fork_in_parent,
        after_in_child=redis_import._after_fork_in_child,
    )
