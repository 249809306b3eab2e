"""Healthy work that a plain timer would kill. Faults in the watchdog's own parts are in faults/."""

import json
import os

from support.outcomes import assert_left_alone
from support.waiting import wait_for


def test_polling(stack, stage):
    agent = stage("""
        def poll(s):
            with s.waiting("the build"):
                for _ in range(100):
                    with s.step("check"):
                        s.record("status", {"build": 1}, "running")
                    time.sleep(0.01)

        watched("s", poll, idle=5, max_repeats=4)
    """)
    assert_left_alone(stack, agent)


def test_human_approval(stack, stage):
    agent = stage("""
        def ask(s):
            with s.step("refund"), s.waiting("approval"):
                input()

        watched("s", ask, warn_after=0.5)
    """)
    stack.wait_for_step("approval")
    stack.watched_for(1.5)
    (row,) = json.loads(stack.cli("ps", "--json").stdout)
    assert row["status"] == "WAITING"
    agent.tell()
    assert_left_alone(stack, agent)


def test_long_reasoning(stack, stage):
    agent = stage("""
        def think(s):
            with s.step("reason", timeout=600), s.step("the client's own step"):
                input()

        watched("s", think)
    """)
    stack.wait_for_step("the client's own step")
    stack.watched_for(1.5)
    agent.tell()
    assert_left_alone(stack, agent)


def test_progress_from_a_thread_that_the_context_does_not_reach(stack, stage):
    agent = stage("""
        def download(s):
            for _ in range(150):
                time.sleep(0.01)
                s.touch()

        async def work(s):
            with s.step("download"):
                await asyncio.get_running_loop().run_in_executor(None, download, s)

        asyncio.run(awatched("s", work))
    """)
    assert_left_alone(stack, agent)


def test_solver_holds_the_gil(stack, stage):
    agent = stage(
        """
        import ctypes
        read_holding_the_gil = ctypes.PyDLL(None).read

        def solve(s):
            with s.waiting("the test"):
                os.read(0, 1)
            read_holding_the_gil(0, ctypes.create_string_buffer(1), 1)
            s.touch()
            with s.waiting("the test again"):
                os.read(0, 1)

        watched("s", solve)
        """,
        LEASE=2,
    )
    stack.wait_for_step("the test")
    agent.tell()
    assert stack.alerts.wait("deadlock_detected")["reason"] == "process_silent"
    agent.tell()
    stack.alerts.wait("session_recovered")
    agent.tell()
    agent.wait("finished")
    assert stack.alerts.types() == ["deadlock_detected", "session_recovered"]


def test_starved_of_cpu(stack, stage):
    agent = stage(
        """
        os.nice(19)

        async def work(s):
            for _ in range(60):
                await asyncio.sleep(0.03)
                s.touch()

        async def main():
            await asyncio.gather(*(awatched(f"s{n}", work) for n in range(20)))

        say("ready")
        input()
        asyncio.run(main())
        """
    )
    agent.wait("ready")
    burners = [stack.agent("while True: pass") for _ in range(2 * len(os.sched_getaffinity(0)))]
    agent.tell()
    stack.watched_for(2)
    for burner in burners:
        burner.kill()
    agent.finish()
    assert len(agent.said("finished")) == 20


def test_abort_inside_logging(stack, stage):
    agent = stage("""
        import logging
        logging.basicConfig(filename=os.devnull, level=logging.INFO)

        def chatter(s):
            while True:
                logging.info("still here")

        def again_and_again():
            for _ in range(25):
                watched("s", chatter, idle=0.01)

        workers = [threading.Thread(target=again_and_again, daemon=True) for _ in range(2)]
        for worker in workers:
            worker.start()
        again_and_again()
        for worker in workers:
            worker.join()
        last = threading.Thread(target=logging.info, args=("from a new thread",))
        last.start()
        last.join()
    """)
    assert agent.popen.wait(100) == 0, agent.log
    assert len(agent.said("aborted")) == 75


def test_threads_come_and_go(stack, stage):
    agent = stage("""
        import concurrent.futures, contextvars
        over = threading.Event()

        def churn():
            while not over.is_set():
                with concurrent.futures.ThreadPoolExecutor(4) as pool:
                    for _ in range(4):
                        pool.submit(contextvars.copy_context().run, list, range(50))

        def work(s):
            thread = threading.Thread(target=contextvars.copy_context().run, args=(churn,))
            thread.start()
            while not over.wait(0.03):
                s.touch()
            thread.join()

        in_thread("s", work, idle=0.01, observe=True)
        input()
        over.set()
        while wd.health().sessions:
            time.sleep(0.01)
    """)
    wait_for(lambda: len(stack.alerts.of("snapshot_exported")) >= 40, lambda: agent.log)
    agent.tell()
    agent.finish()
    assert not stack.alerts.of("snapshot_failed")
    assert "Traceback" not in agent.log


def test_fork_while_the_keeper_is_busy(stack, stage):
    agent = stage("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def busy():
            while True:
                with wd.session(idle=60) as s, s.step("busy"):
                    s.note(a=1)
                    time.sleep(0.0005)

        threading.Thread(target=busy, daemon=True).start()
        with wd.session("parent", idle=600) as inherited:
            for _ in range(20):
                if (pid := os.fork()) == 0:
                    inherited.touch()
                    with wd.session("child"):
                        while not wd.health().redis:
                            time.sleep(0.005)
                    wd.close()
                    os._exit(0)
                assert os.waitpid(pid, 0)[1] == 0
        say("finished")
    """)
    assert_left_alone(stack, agent)


def test_the_keeper_imports_nothing(stack):
    agent = stack.agent("""
        import subprocess

        def audit(event, arguments):
            if event == "import" and threading.current_thread().name.startswith("session-watchdog"):
                # One thread imports redis-py, and is through before a plain session opens.
                if is_in_session or threading.current_thread().name != "session-watchdog-import":
                    say("imported", module=arguments[0])

        is_in_session = False
        sys.addaudithook(audit)
        url = os.environ["SESSION_WATCHDOG_REDIS_URL"].replace("127.0.0.1", "localhost")
        wd = Watchdog(url)
        with wd.session():
            pass

        async def main():
            global is_in_session
            try:
                async with wd.session("s", idle=0.2, warn_after=0.05) as s, s.step("tool"):
                    is_in_session = True
                    s.on_abort(lambda: None)
                    await asyncio.to_thread(subprocess.run, ["sleep", "600"])
            except SessionAborted:
                say("aborted")

        asyncio.run(main())
    """)
    agent.finish()
    assert agent.said("aborted")
    assert agent.said("imported") == []


def test_session_off_the_main_thread(stack):
    agent = stack.agent("""
        import signal

        def handlers():
            return [signal.getsignal(number) for number in signal.valid_signals()]

        def work():
            try:
                with Watchdog().session("s", idle=0.2):
                    while True: time.sleep(0.01)
            except SessionAborted:
                say("aborted")

        before = handlers()
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
        say("handlers", same=handlers() == before)
    """)
    agent.finish()
    assert agent.said("aborted")
    assert agent.said("handlers", same=True)
