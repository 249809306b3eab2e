"""The SDK is imported at its first use, and redis-py on a thread while the host goes on."""

import pkgutil
import subprocess
import sys

import pytest

import agents_sdk

# The import of redis-py stops halfway, until `go_on` is set.
HALFWAY = """
        is_halfway, go_on = threading.Event(), threading.Event()

        def audit(event, arguments):
            if event == "import" and arguments[0] == "redis.connection" and not is_halfway.is_set():
                is_halfway.set()
                go_on.wait()
                if FAILS:
                    raise OSError(24, "Too many open files")

        FAILS = False
        sys.addaudithook(audit)
        wd = Watchdog()
        is_halfway.wait()

        def go_on_soon():
            timer = threading.Timer(0.1, go_on.set)
            timer.daemon = True
            timer.start()

        def hang(id, pause=lambda: None):
            try:
                with wd.session(id, idle=0.1):
                    while True:
                        pause()
            except SessionAborted:
                say("aborted", id=id)
"""


def test_every_public_name_can_be_listed_and_imported():
    names = {}
    exec("from agents_sdk import *", names)
    assert names.keys() - {"__builtins__"} == set(agents_sdk.__all__) == set(agents_sdk._MODULES)
    assert set(agents_sdk.__all__) <= set(dir(agents_sdk))
    with pytest.raises(AttributeError, match="no attribute 'Watchcat'"):
        _ = agents_sdk.Watchcat


def test_a_bad_url_and_a_missing_redis_py_are_errors_of_the_constructor(idle_stack):
    agent = idle_stack.agent("""
        assert "redis" not in sys.modules
        sys.modules["redis"] = None
        for url in "redis://127.0.0.1:port", None:
            try:
                Watchdog(url)
            except (ValueError, ImportError) as error:
                say(type(error).__name__, threads=threading.active_count())
    """)
    agent.finish()
    assert agent.said("ValueError", threads=1)
    assert agent.said("ModuleNotFoundError", threads=1)


def test_the_first_session_opens_only_once_it_can_be_watched(stack):
    agent = stack.agent(f"""{HALFWAY}
        go_on_soon()
        with wd.session():
            say("open", has_redis=hasattr(sys.modules["redis"], "Redis"))
        hang("first")
    """)
    agent.finish()
    assert agent.said("open", has_redis=True)
    assert agent.said("aborted")


def test_an_event_loop_does_not_wait_and_its_session_is_watched_afterwards(stack):
    agent = stack.agent(f"""{HALFWAY}
        from agents_sdk._keeper.beating import redis_import

        redis_import.WAIT_SECONDS_MAX = 600

        async def main():
            try:
                async with wd.session(idle=0.1):
                    go_on.set()
                    await asyncio.Event().wait()
            except SessionAborted:
                say("aborted")

        asyncio.run(main())
    """)
    agent.finish()
    assert agent.said("aborted")


def test_a_child_that_is_forked_meanwhile_has_all_of_redis_py_and_is_watched(stack):
    agent = stack.agent(f"""{HALFWAY}
        go_on_soon()
        if (pid := os.fork()) == 0:
            from redis.asyncio import Redis
            hang("child")
            wd.close()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    """)
    agent.finish()
    assert agent.said("aborted", id="child")


@pytest.mark.parametrize(
    "statement", ["from redis.cluster import RedisCluster", "import_module('redis.sentinel')"]
)
def test_the_host_can_import_a_part_of_redis_py_meanwhile(idle_stack, statement):
    agent = idle_stack.agent(f"""{HALFWAY}
        from importlib import _bootstrap, import_module
        go_on_soon()
        {statement}
        say("imported", is_whole=hasattr(sys.modules["redis"], "Redis"))
        with wd.session():
            say("open", finder=_bootstrap._find_and_load.__name__)
    """)
    agent.finish()
    assert agent.said("imported", is_whole=True)
    assert agent.said("open", finder="_find_and_load")
    assert "Traceback" not in agent.log


def test_gevent_does_not_patch_in_the_middle_of_the_import(idle_stack):
    agent = idle_stack.agent(f"""{HALFWAY}
        go_on_soon()
        from gevent import monkey
        say("imported", is_whole=hasattr(sys.modules["redis"], "Redis"))
    """)
    agent.finish()
    assert agent.said("imported", is_whole=True)


def test_the_interpreter_does_not_end_in_the_middle_of_the_import(idle_stack):
    agent = idle_stack.agent(f"""{HALFWAY}
        class Last:
            def __del__(self, redis=sys.modules["redis"], write=os.write):
                write(1, b"whole" if hasattr(redis, "Redis") else b"half")

        sys.last = Last()
        go_on_soon()
    """)
    agent.finish()
    assert agent.log == "whole"


def test_an_import_that_fails_is_logged_and_tried_again(stack):
    agent = stack.agent(f"""{HALFWAY}
        FAILS = True
        go_on.set()
        hang("first", lambda: time.sleep(1))
        assert sys.modules["redis"].exceptions.NoScriptError
    """)
    agent.finish()
    assert "redis-py could not be imported" in agent.log
    assert agent.said("aborted")


def test_the_public_parts_need_no_import_of_their_own():
    code = """if True:
        import agents_sdk
        agents_sdk.workflow.CheckpointError, agents_sdk.guard.__all__, agents_sdk.wire.run_id
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    parts = {each.name for each in pkgutil.iter_modules(agents_sdk.__path__)}
    assert set(agents_sdk._PARTS) == {each for each in parts if not each.startswith("_")}


def test_the_host_can_import_a_standard_package_that_redis_py_needs_a_part_of():
    code = """if True:
        import sys, threading, time
        from importlib import _bootstrap
        from agents_sdk import Watchdog

        for name in [each for each in sys.modules if each.startswith("importlib.")]:
            if name.split(".")[1] in ("abc", "metadata", "resources"):
                del sys.modules[name]
        has_package, wants_part = threading.Event(), threading.Event()
        load = _bootstrap._load_unlocked

        def audit(event, arguments):
            if event == "import" and arguments[0] == "importlib.resources.abc":
                if threading.current_thread() is not threading.main_thread():
                    wants_part.set()
                    has_package.wait()

        def load_slowly(spec):
            if spec.name == "importlib.resources":
                has_package.set()
                time.sleep(0.1)
            return load(spec)

        sys.addaudithook(audit)
        _bootstrap._load_unlocked = load_slowly
        Watchdog("unix:///nonexistent/redis.sock")
        wants_part.wait(1)  # Newer Pythons do not import it.
        import importlib.resources
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_forked_child_forgets_armed_aborts_though_no_watchdog_was_imported():
    code = """if True:
        import os
        from agents_sdk._abort.inject import armed
        armed[1] = None
        if os.fork() == 0:
            os._exit(len(armed))
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", code], check=True)
