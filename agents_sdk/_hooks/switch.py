"""Puts the hooks in for the first who needs them, and takes them out after the last."""

import asyncio
import faulthandler
import os
import pkgutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from agents_sdk._hooks import children, process_jobs, tasks, termination, threads, waits
from agents_sdk._model.work import running
from agents_sdk._runtime import imports, pools, sigterm
from agents_sdk._runtime.patches import Patches, Wrap

TIMED_CALLS = object()
"""The user that calls with a deadline share, since they need no `Watchdog`."""


def turn_on_for_timed_calls() -> None:
    turn_on(TIMED_CALLS)


_submit = partial(process_jobs.submit, turn_on_for_timed_calls)
_pool_request = partial(process_jobs.pool_request, turn_on_for_timed_calls)

_METHODS: list[tuple[type, str, Wrap]] = [
    (threading.Thread, "start", threads.thread_start),
    (threading.Thread, "join", waits.join),
    (ThreadPoolExecutor, "submit", threads.thread_pool_submit),
    (asyncio.BaseEventLoop, "create_task", tasks.create_task),
    (asyncio.subprocess.Process, "__init__", children.with_pid),
    (subprocess.Popen, "__init__", children.with_pid),
]
_ONCE_IMPORTED: list[tuple[str, str, Wrap]] = [
    (
        "anyio._backends._asyncio:AsyncIOBackend",
        "run_sync_in_worker_thread",
        threads.anyio_job,
    ),
    ("concurrent.futures.process:ProcessPoolExecutor", "submit", _submit),
    ("gevent.subprocess:Popen", "__init__", children.with_pid),
    ("gevent.threadpool:ThreadPool", "spawn", threads.gevent_pool_spawn),
    *(("multiprocessing.pool:Pool", name, _pool_request) for name in pools.POOL_REQUESTS),
    ("multiprocessing.process:BaseProcess", "start", children.with_pid),
    ("uvloop:Loop", "create_task", tasks.create_task),
]
_BUILTINS: list[tuple[object, str, Wrap]] = [
    (time, "sleep", waits.sleep),
    (os, "waitpid", waits.waitpid),
    (os, "system", children.system),
    (os, "posix_spawn", children.spawn),
    (os, "posix_spawnp", children.spawn),
    (os, "_exit", termination.exit_at_once),
    (faulthandler, "register", termination.set_dump),
    (faulthandler, "unregister", termination.set_dump),
    (sigterm.MODULE, "signal", termination.set_signal),
    (sigterm.MODULE, "getsignal", termination.get_signal),
]

_patches = Patches()
_users: set[object] = set()
_lock = threading.RLock()


def turn_on(user: object) -> None:
    if user in _users:
        return
    with _lock:
        if not _users:
            _install()
        _users.add(user)


def turn_off(*users: object) -> None:
    with _lock:
        was_on = bool(_users)
        _users.difference_update(users)
        if was_on and not _users:
            for owner in (_patches, *((target, name) for target, name, _ in _ONCE_IMPORTED)):
                imports.forget(owner)
            termination.give_back_all()
            _patches.undo()
            if (greenlet := _gevents_greenlet()) is not None:
                greenlet.remove_spawn_callback(threads.greenlet_spawned)  # type: ignore[attr-defined]


def _install() -> None:
    for owner, name, wrap in _METHODS:
        _patches.method(owner, name, wrap)
    found = ((getattr(module, name, None), wrap) for module, name, wrap in _BUILTINS)
    _patches.builtins({function: wrap for function, wrap in found if function is not None})
    for target, name, wrap in _ONCE_IMPORTED:
        module = target.partition(":")[0]
        imports.once_imported(module, (target, name), partial(_hook, target, name, wrap))
    imports.once_imported("gevent", _patches, _hook_gevent)


def _hook(target: str, name: str, wrap: Wrap) -> None:
    # A version that lacks it must still import.
    with suppress(AttributeError, TypeError):
        _patches.method(pkgutil.resolve_name(target), name, wrap)


def _gevents_greenlet() -> type | None:
    return getattr(sys.modules.get("gevent"), "Greenlet", None)


def _hook_gevent() -> None:
    if (greenlet := _gevents_greenlet()) is not None:
        greenlet.add_spawn_callback(threads.greenlet_spawned)  # type: ignore[attr-defined]


def _after_fork_in_parent() -> None:
    if _users:
        children.after_fork_in_parent()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    running.clear()
    children.after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
