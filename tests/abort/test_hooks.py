"""The hooks are guests: they change no result, live beside other wrappers, and come out again."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

OPENTELEMETRY = Path(__file__).parents[2] / ".tools/opentelemetry"
SET_UP = """
import asyncio, copyreg, multiprocessing.process, os, pickle, subprocess, sys, threading, time
import anyio._backends._asyncio, uvloop
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from time import sleep
from agents_sdk import Watchdog, current_session

def watchdog():
    return Watchdog(sys.argv[1], namespace=sys.argv[2])

def in_new_threads(look):
    seen = [ThreadPoolExecutor().submit(look).result()]
    thread = threading.Thread(target=lambda: seen.append(look()))
    thread.start(), thread.join()
    return seen
"""


@pytest.fixture
def run(shared_redis, namespace):
    def run(source):
        script = SET_UP + textwrap.dedent(source)
        command = [sys.executable, "-c", script, shared_redis.url, namespace, OPENTELEMETRY]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def test_closing_the_last_watchdog_puts_everything_back(run):
    run("""
        from agents_sdk.guard import Guard
        owners = (
            threading.Thread, ThreadPoolExecutor, ProcessPoolExecutor, asyncio.BaseEventLoop,
            asyncio.subprocess.Process, subprocess.Popen, multiprocessing.process.BaseProcess,
            anyio._backends._asyncio.AsyncIOBackend, uvloop.Loop, os, time,
        )
        def state():
            hooks = list(sys.meta_path), dict(copyreg.dispatch_table)
            return [dict(vars(each)) for each in owners], sleep, hooks

        before, first, second = state(), watchdog(), watchdog()
        Guard("timed", timeout=60).call(int)
        hooked = state()
        assert all(a != b for a, b in zip(before[0], hooked[0])) and sleep is time.sleep
        first.close()
        assert state() == hooked
        second.close()
        assert state() == before
    """)


def test_a_replaced_builtin_behaves_as_the_original(run):
    run("""
        class Early:
            nap = time.sleep
        kept = [time.sleep]

        def outcome(call):
            try:
                return call()
            except Exception as error:
                return repr(error)

        def outcomes():
            class Late:
                nap = time.sleep
            calls = [lambda each=each: time.sleep(each) for each in (-1, "1", float("nan"), 1e100)]
            calls += [lambda: Late().nap(0), lambda: Early().nap(0), lambda: os.waitpid(1, 0)]
            calls += [lambda: pickle.loads(pickle.dumps([time.sleep, *kept])) == [time.sleep] * 2]
            calls += [threading.Thread().join, threading.current_thread().join]
            calls += [lambda: os.system("exit 3"), lambda: time.sleep.__name__]
            calls += [lambda: ThreadPoolExecutor().submit(dict, fn=1, job=2, function=3).result()]
            calls += [lambda: ProcessPoolExecutor(1).submit(dict, token=1, function=2).result()]
            return list(map(outcome, calls))

        bare = outcomes()
        with watchdog() as wd:
            assert outcomes() == bare
            with wd.session():
                assert outcomes() == bare, (outcomes(), bare)
    """)


OTHERS = {
    "sentry": """
        import sentry_sdk
        from sentry_sdk.integrations.threading import ThreadingIntegration

        def install():
            sentry_sdk.init(default_integrations=False, integrations=[ThreadingIntegration()])
            sentry_sdk.set_tag("ticket", 7)

        def theirs():
            return sentry_sdk.get_isolation_scope()._tags.get("ticket")
    """,
    "opentelemetry": """
        sys.path.append(sys.argv[3])
        from opentelemetry import context
        from opentelemetry.instrumentation.threading import ThreadingInstrumentor

        def install():
            ThreadingInstrumentor().instrument(skip_dep_check=True)
            context.attach(context.set_value("ticket", 7))

        def theirs():
            return context.get_value("ticket")
    """,
}


@pytest.mark.parametrize("order", ["wd = watchdog(); install()", "install(); wd = watchdog()"])
@pytest.mark.parametrize("other", OTHERS)
def test_they_work_beside_another_library_s_wrappers(run, other, order):
    run(f"""{OTHERS[other]}
        {order}
        look = lambda: (theirs(), current_session().id)
        with wd.session("s"):
            assert in_new_threads(look) == [(7, "s")] * 2, in_new_threads(look)
        wd.close()
        assert in_new_threads(look) == [(7, None)] * 2
    """)
