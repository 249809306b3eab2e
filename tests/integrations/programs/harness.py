"""Runs many cases at once, each as a session: async ones on one loop, and sync ones on threads."""

import asyncio
import gc
import inspect
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agents_sdk import Budget, Price, SessionAborted, Watchdog, current_session
from agents_sdk._runtime.frames import await_chain

URL = os.environ["MODEL_URL"]
IDLE = 3
LONG = 5
SLOW_PIECES = 25
PROGRAM = Path(sys.argv[0]).stem.removeprefix("with_")
PRICES = {"test-*": Price(3, 15)}

ANY_WAY = [
    "silent", "pings", "hung_async_tool", "hung_sync_tool", "parallel_tools", "tool_loop", "human",
    "one_tool", "no_usage", "over_budget", "retry",
]  # fmt: skip
STREAMING = [
    *ANY_WAY, "empty", "slow_text", "slow_reasoning", "slow_arguments", "loop_text",
    "loop_reasoning", "loop_arguments",
]  # fmt: skip
RECOVERED = [
    "hung_async_tool", "hung_sync_tool", "lookup_and_hang", "always_hangs", "first_unanswered",
    "first_opens", "no_answer", "until_it_changes", "tool_loop", "one_tool",
]  # fmt: skip
# The sessions that have `recover` are staged apart from the others, in a process of their own.
IS_RECOVERY = bool(os.environ.get("RECOVERY"))
OPTIONS = {"tool_loop": {"max_repeats": 5}, "over_budget": {"budget": Budget(tokens=50)}}

wd = Watchdog(service=PROGRAM, abort_grace=20, lease=60)
plain = Watchdog(service="not-instrumented", lease=60)
_cases = []
_gates = defaultdict(queue.SimpleQueue)
_warm_ups = []
_unfinished = {}


def limited(*integrations, **terms):
    watchdog = Watchdog(service="other", abort_grace=20, lease=60)
    watchdog.instrument(*integrations, **terms)
    return watchdog


def say(word, **facts):
    os.write(1, (json.dumps({"word": word, **facts}, default=str) + "\n").encode())


async def hang_async(query: str) -> str:
    """Never returns."""
    await asyncio.Event().wait()  # The async tool hangs here.


def hang_sync(query: str) -> str:
    """Never returns."""
    return urllib.request.urlopen(f"{URL}/hang").read()  # The sync tool hangs here.


def block(query: str) -> str:
    """Waits where nothing can free a worker thread, until its session's block has been left."""
    return _gates[current_session().id].get()  # The tool blocks here.


async def block_loop(query: str) -> str:
    """Blocks its event loop."""
    return block(query)


def lookup(query: str) -> str:
    """Always finds the same."""
    return "private-result"


def work(query: str) -> str:
    """Makes progress for ever."""
    while True:
        current_session().touch()
        time.sleep(0.05)


def warm_up(name, function, play="plain"):
    _warm_ups.append((function, f"play:{play}:warm.{PROGRAM}.{name}"))


def way(name, function, streams):
    """Stages every common case through `function(prompt)`."""
    warm_up(name, function, "one_tool")
    for each in STREAMING if streams else ANY_WAY:
        add(f"{name}.{each}", function, each, **OPTIONS.get(each, {}))
    add(f"{name}.untouched", function, "one_tool", plain, idle=600)
    for each in [*RECOVERED, "silent", "gzip"] if streams else RECOVERED:
        add(f"{name}.recover_{each}", function, each, recover=2, max_repeats=6)


def on_main_thread(name, function, integration, tools=("block", "block_loop")):
    """Runs at once: only there can a signal free a caller that waits for its tool's thread."""
    if IS_RECOVERY:
        return
    function(f"play:one_tool:warm.{PROGRAM}.{name}")
    brisk = Watchdog(service="brisk", abort_grace=1, lease=60)
    brisk.instrument(integration, tool=0.5)
    for tool in tools:
        id = f"{PROGRAM}.{name}.{tool}"
        _run_sync(function, brisk.session(id, idle=600), f"private-prompt play:call_{tool}:{id}")


def add(name, function, play="plain", watchdog=wd, **options):
    if ("recover" in options) != IS_RECOVERY:
        return
    id = f"{PROGRAM}.{name}"
    session = watchdog.session(id, **{"idle": IDLE, **options})
    _cases.append((function, session, f"private-prompt play:{play}:{id}"))


def case(play="plain", **options):
    def register(function):
        add(function.__name__, function, play, **options)
        return function

    return register


def _report(session, result, error):
    aborted = error if isinstance(error, SessionAborted) else None
    history, spent = session._run.finished_steps(), session.budget
    _gates[session.id].put("too late")
    del _unfinished[session.id]
    say(
        "outcome",
        id=session.id,
        result=result,
        **{each: getattr(aborted, each, None) for each in ("reason", "step", "stuck_at")},
        error="".join(traceback.format_exception(error)) if error and not aborted else None,
        steps=[name for name, *_ in history],
        failed_steps=[name for name, *_, failed in history if failed],
        tokens=[spent.prompt_tokens, spent.completion_tokens],
        usd=spent.usd,
    )


def _say_what_is_stuck(*_):
    """The test asks for this as it gives up."""
    frames, stuck = sys._current_frames(), {}
    for id, strand in list(_unfinished.items()):
        if isinstance(strand, int):
            stack = [each for each, _ in traceback.walk_stack(frames[strand])]
        else:
            stack = reversed(await_chain(strand))
        stuck[id] = [f"{Path(e.f_code.co_filename).name}:{e.f_lineno}" for e in stack]
    say("stuck", sessions=stuck)


async def _run_async(function, session, prompt):
    _unfinished[session.id] = asyncio.current_task()
    try:
        async with session:
            result = await function(prompt)
    except BaseException as error:
        _report(session, None, error)
    else:
        _report(session, result, None)


def _run_sync(function, session, prompt):
    _unfinished[session.id] = threading.get_ident()
    try:
        with session:
            result = function(prompt)
    except BaseException as error:
        _report(session, None, error)
    else:
        _report(session, result, None)


async def run_all(facts=dict):
    signal.signal(signal.SIGUSR1, _say_what_is_stuck)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(200))
    if is_litellm_used := sys.modules.keys() & {"litellm", "google.adk.models.lite_llm"}:
        gc.set_threshold(0)
    # Libraries import and compile much on first use, which is no part of any case.
    for function, prompt in _warm_ups:
        is_async = inspect.iscoroutinefunction(function)
        await (function(prompt) if is_async else asyncio.to_thread(function, prompt))
    if is_litellm_used:
        gc.freeze()
        _collect_between_callbacks()
    running, threads = [], []
    for each in _cases:
        if os.environ.get("ONLY", "") not in each[1].id:
            continue
        if inspect.iscoroutinefunction(each[0]):
            running.append(asyncio.create_task(_run_async(*each)))
        else:
            threads.append(threading.Thread(target=_run_sync, args=each, daemon=True))
            threads[-1].start()
        await _catch_breath()
    await asyncio.gather(*running, *(asyncio.to_thread(each.join) for each in threads))
    blind_spots, found = wd.health().blind_spots, facts()
    say("done", blind_spots=blind_spots, **(await found if inspect.isawaitable(found) else found))
    await asyncio.to_thread(sys.stdin.read)


def _collect_between_callbacks():
    """LiteLLM's streams are not safe to collect just anywhere, with or without us.

    Their finalizer sets context variables, which corrupts memory on Python 3.11 if it runs inside
    another such `set`. The oldest version's also closes a connection, and deadlocks in its pool.
    """
    gc.collect()
    asyncio.get_running_loop().call_later(0.5, _collect_between_callbacks)


async def _catch_breath():
    """Starts the next case once the process has time for it, however slow the machine is."""
    for _ in range(100):
        began = time.monotonic()
        await asyncio.sleep(0.02)
        if time.monotonic() - began < 0.025:
            return
