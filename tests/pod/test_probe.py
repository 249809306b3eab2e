"""The liveness probe fails where only a restart helps, and nowhere else."""

import asyncio
import os

import httpx
import pytest
from click.testing import CliRunner
from fastapi import FastAPI

from agents_sdk import SessionAborted
from agents_sdk.probe import LivenessProbe
from session_watchdog.cli import main
from support.servers import free_port
from support.waiting import PATIENCE, wait_for

LEAKS = """
    wd, lock = Watchdog(service=SERVICE, abort_grace=0.2), threading.Lock()
    lock.acquire()
    def leak():
        try:
            with wd.session(idle=0.2):
                lock.acquire()
        finally:
            lock.release()
    for _ in range(5):
        threading.Thread(target=leak, daemon=True).start()
    input()
    lock.release()
    input()
"""


@pytest.fixture
def start(idle_stack, namespace):
    """The service's name is the test's own, so that a probe asks no other process."""
    return lambda source, **more: idle_stack.agent(
        source.replace("SERVICE", repr(namespace)), **more
    )


@pytest.fixture
def probe(namespace):
    def run(*flags):
        result = CliRunner().invoke(main, ["probe", "--service", namespace, *map(str, flags)])
        return result.exit_code, result.output

    return run


def wait_until_it_fails(probe, *flags):
    return wait_for(lambda: (found := probe(*flags))[0] == 1 and found[1], lambda: probe(*flags))


def test_it_passes_with_no_redis_no_daemon_and_broken_settings(idle_stack, start, namespace):
    nowhere = {"SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    source = """
        wd = Watchdog(service=SERVICE, lease=0.2)
        async def main():
            async with wd.session(idle=0.1):
                await asyncio.sleep(1)
                say("overdue")
                await asyncio.Event().wait()
        asyncio.run(main())
    """
    agent = start(source, env=nowhere)
    agent.wait("overdue")
    broken = nowhere | {"SESSION_WATCHDOG_CONFIG": "/no/such/file"}
    result = idle_stack.cli("probe", "--service", namespace, env=broken)
    assert (result.returncode, result.stdout) == (0, f"Process {agent.pid} ({namespace}): Alive.\n")


def test_it_fails_while_one_worker_is_frozen(start, probe):
    source = """
        import ctypes
        wd = Watchdog(service=SERVICE)
        say("ready")
        if input():
            ctypes.PyDLL(None).sleep(600)
    """
    healthy, frozen = start(source), start(source)
    healthy.wait("ready"), frozen.wait("ready")
    assert probe("--min-processes", 2)[0] == 0
    frozen.tell("freeze")
    wait_until_it_fails(probe, "--timeout", 1, "--pid", frozen.pid)
    status, said = probe("--timeout", 2)
    assert status == 1
    assert f"Process {frozen.pid}: The process is frozen." in said
    assert said.count("Alive.") == 1
    frozen.kill()
    assert probe()[0] == 0
    assert probe("--min-processes", 2)[0] == 1


def test_a_process_that_was_probed_all_through_a_long_pause_passes_again(start, probe):
    agent = start("wd = Watchdog(service=SERVICE); say('ready'); input()")
    agent.wait("ready")
    agent.pause()
    wait_until_it_fails(probe, "--timeout", 0.3)
    assert {probe("--timeout", "1ms")[0] for _ in range(80)} == {1}
    agent.resume()
    wait_for(lambda: probe("--min-processes", 1)[0] == 0)


@pytest.mark.parametrize("run", ["asyncio.run", "__import__('uvloop').run"])
def test_it_fails_while_a_loop_is_blocked_between_sessions(start, probe, run):
    agent = start(f"""
        wd = Watchdog(service=SERVICE, lease=0.5)
        async def main():
            async with wd.session():
                await asyncio.sleep(0.5)
            input()
            await asyncio.Event().wait()
        {run}(main())
    """)
    assert "An event loop has run nothing for" in wait_until_it_fails(probe)
    agent.tell()
    wait_for(lambda: probe("--min-processes", 1)[0] == 0)


def test_it_fails_for_a_loop_that_has_stopped_under_a_session(start, probe):
    start("""
        wd, loop = Watchdog(service=SERVICE, lease=0.5), asyncio.new_event_loop()
        async def job():
            async with wd.session(idle=0.5):
                await asyncio.Event().wait()
        task = loop.create_task(job())
        loop.run_until_complete(asyncio.sleep(0.2))
        input()
    """)
    assert "An event loop has run nothing for" in wait_until_it_fails(probe)


def test_a_loop_that_has_finished_or_that_a_session_blocks_within_its_limit_is_not_dead(
    start, probe
):
    agent = start("""
        wd = Watchdog(service=SERVICE, lease=0.5)
        async def job(work):
            async with wd.session(idle=600):
                await asyncio.sleep(0.2)
                work()
        asyncio.run(job(int))
        paused = asyncio.new_event_loop()
        paused.run_until_complete(job(int))
        asyncio.run(job(lambda: (time.sleep(2), say("blocked"), input())))
    """)
    agent.wait("blocked")
    assert probe("--min-processes", 1)[0] == 0


def test_it_fails_while_too_many_threads_are_leaked(stack, start, probe):
    agent = start(LEAKS)
    assert "leaked 5 of its threads, and the limit is 4." in wait_until_it_fails(probe)
    assert probe("--max-leaked-threads", 5)[0] == 0
    agent.tell()
    wait_for(lambda: probe("--max-leaked-threads", 0, "--min-processes", 1)[0] == 0)


def test_it_fails_when_the_one_leaked_thread_is_the_main_one(stack, start, probe):
    start("""
        with Watchdog(service=SERVICE, abort_grace=0.2, interrupt=False).session(idle=0.2):
            input()
    """)
    assert "The main thread is stuck" in wait_until_it_fails(probe)


def test_a_forked_worker_answers_for_itself(start, probe):
    agent = start("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        wd = Watchdog(service=SERVICE)
        if os.fork():
            os._exit(0)
        with wd.session():
            say("child", pid=os.getpid())
            input()
    """)
    pid = agent.wait("child")["pid"]
    agent.finish()
    status, said = probe()
    assert (status, said.split()[:2], said.count("Process")) == (0, ["Process", str(pid)], 1)


def test_with_nothing_to_check_it_says_so_and_wrong_flags_are_refused(probe):
    assert probe() == (0, "No such process has a Watchdog open, so there is nothing to check.\n")
    for flags in (("--timeout", "inf"), ("--timeout", "0"), ("--max-leaked-threads", -1)):
        assert probe(*flags)[0] == 2


async def test_the_route_answers_503_while_threads_are_leaked(stack):
    wd, app = stack.watchdog(abort_grace=0.2, interrupt=False), FastAPI()
    app.add_route("/livez", LivenessProbe(wd, max_leaked_threads=0))
    reader, writer = os.pipe()

    async def leak():
        async with wd.session(idle=0.2):
            await asyncio.to_thread(os.read, reader, 1)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:

        async def answer_with(status):
            async with asyncio.timeout(PATIENCE):
                while (reply := await client.get("http://pod/livez")).status_code != status:
                    await asyncio.sleep(0.02)
            return reply.json()

        assert await answer_with(200) == {"alive": True, "problems": []}
        try:
            with pytest.raises(SessionAborted):
                await leak()
            assert (await answer_with(503))["problems"] == [
                "Failed aborts have leaked 1 of its threads, and the limit is 0."
            ]
        finally:
            os.close(writer)
        await answer_with(200)
    os.close(reader)


def test_the_route_refuses_wrong_arguments(idle_stack):
    with pytest.raises(TypeError, match="is not a Watchdog"):
        LivenessProbe(FastAPI())
    with pytest.raises(ValueError, match="from 0 up"):
        LivenessProbe(idle_stack.watchdog(), max_leaked_threads=-1)
