"""Threads that are blocked on a socket, a child or a lock."""

import sys
import threading

import psutil
import pytest

from agents_sdk._inspect.waiting import Links
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.run import INERT
from support.outcomes import assert_freed, functions_in
from support.waiting import wait_for


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


CHILDREN = {
    "full-stderr-pipe": "import sys; sys.stderr.write('x' * 10**7)",
    "password-prompt": "input('Password: ')",
}


@pytest.mark.parametrize("where", ["watched", "in_thread"])
@pytest.mark.parametrize("child", CHILDREN)
def test_an_owned_child_that_is_stuck_is_listed_and_ended(stack, stage, child, where):
    agent = stage(
        f"""
        def tool(s):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            child = s.own(subprocess.Popen([sys.executable, "-c", os.environ["CHILD"]], **pipes))
            say("started", pid=child.pid)
            child.stdout.read()  # hangs

        {where}("s", tool)
        input()
        """,
        CHILD=CHILDREN[child],
    )
    assert_freed(stack, agent, "no_progress", "# hangs", "tool")
    pid = agent.wait("started")["pid"]
    assert [each["pid"] for each in stack.snapshot()["children"]] == [pid]
    assert not is_running(pid)


BLOCKED_CALLS = {
    "recv": "pair[0].recv(1)",
    "sendall": "pair[0].sendall(bytes(10**8))",
    "file-iteration": "for line in pair[0].makefile(): pass",
    "select": "select.select([pair[0]], [], [])",
    "selector": "selector.select()",
    "run": "subprocess.run(['sleep', '600'])",
    "run-in-a-shell": "subprocess.run('sleep 600; true', shell=True, capture_output=True)",
    "term-ignored": "subprocess.run('trap \"\" TERM; sleep 600; true', shell=True)",
    "pipe-iteration": "for _ in subprocess.Popen(['sleep', '600'], stdout=-1).stdout: pass",
    "accept": "socket.create_server(('127.0.0.1', 0)).accept()",
    "terminal": "m,t = os.openpty(); subprocess.Popen('cat', stdin=t); os.close(t); os.read(m, 1)",
    "orphan-keeps-the-pipe": "subprocess.run('sleep 600 &', shell=True, capture_output=True)",
    "orphan-keeps-a-read": "os.popen('sleep 600 &').read()",
    "system": "os.system('sleep 600')",
    "multiprocessing": "p = spawn.Process(target=time.sleep, args=(600,)); p.start(); p.join()",
}


@pytest.mark.parametrize("call", BLOCKED_CALLS)
def test_a_worker_is_freed_without_help_and_nothing_else_is_touched(stack, stage, call):
    agent = stage(f"""
        import multiprocessing, select, selectors
        spawn = multiprocessing.get_context("fork")
        pair, others = socket.socketpair(), socket.socketpair()
        selector = selectors.DefaultSelector()
        selector.register(pair[0], selectors.EVENT_READ)
        bystander = subprocess.Popen(["sleep", "601"])

        def work():
            try:
                with wd.session("s", idle=0.5):
                    {BLOCKED_CALLS[call]}  # hangs
            except SessionAborted as e:
                say("aborted", id="s", reason=e.reason)
            others[1].send(b"x")
            say("still fine", read=others[0].recv(1).decode(), bystander=bystander.poll())

        threading.Thread(target=work).start()
        input()
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "work")
    agent.wait("still fine", read="x", bystander=None)

    def commands():
        children = psutil.Process(agent.pid).children(recursive=True)
        return [each.cmdline() for each in children if is_running(each.pid)]

    wait_for(lambda: commands() == [["sleep", "601"]], commands)


def test_a_listener_and_a_queue_that_others_use_survive_the_abort(stack, stage):
    agent = stage(
        """
        import multiprocessing
        listener, jobs = socket.create_server(("127.0.0.1", 0)), multiprocessing.SimpleQueue()
        in_thread("accepts", lambda s: listener.accept()).join()
        in_thread("reads", lambda s: jobs.get()).join()
        jobs.put("next")
        with socket.create_connection(listener.getsockname()):
            say("fine", read=jobs.get())
        """,
        GRACE=1,
    )
    stack.alerts.wait("session_aborted", sessionId="accepts")
    stack.alerts.wait("session_aborted", sessionId="reads")
    agent.wait("fine", read="next")


HANDOVERS = {
    "to_thread": "asyncio.to_thread(tool)",
    "run_in_executor": "asyncio.get_running_loop().run_in_executor(None, tool)",
    "wait_for": "asyncio.wait_for(asyncio.to_thread(tool), 600)",
    "anyio": "anyio.to_thread.run_sync(tool)",
}


@pytest.mark.parametrize("call", ["recv", "sendall", "run"])
@pytest.mark.parametrize("handover", HANDOVERS)
def test_a_pool_thread_is_freed_and_serves_on(stack, stage, handover, call):
    agent = stage(f"""
        import anyio.to_thread
        from concurrent.futures import ThreadPoolExecutor
        pair = socket.socketpair()

        def tool():
            say("tool", thread=threading.get_ident())
            {BLOCKED_CALLS[call]}  # hangs
            say("side effect")

        async def work(s):
            await {HANDOVERS[handover]}

        async def main():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
            await awatched("s", work, idle=1)
            await asyncio.to_thread(input)
            await anyio.to_thread.run_sync(say, "served")

        asyncio.run(main())
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "tool")
    agent.tell()
    agent.finish()
    assert agent.said("served")
    assert not agent.said("side effect")
    assert "Traceback" not in agent.log


def test_every_job_of_a_pool_that_the_session_closes_is_freed(stack, stage):
    agent = stage("""
        from concurrent.futures import ThreadPoolExecutor
        pairs = [socket.socketpair() for _ in range(3)]

        def tool(pair):
            pair[0].recv(1)  # hangs

        def work(s):
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(tool, pairs))

        in_thread("s", work, idle=1)
        input()
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "tool")


def test_executor_exhausted(stack, stage):
    agent = stage(
        """
        from concurrent.futures import ThreadPoolExecutor
        gate = queue.SimpleQueue()

        def tool():
            gate.get()  # hangs
            say("side effect")

        async def main():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(3))
            work = lambda s: asyncio.to_thread(tool)
            await asyncio.gather(*(awatched(f"s{n}", work) for n in range(5)))
            for leaked in (3, 0):
                while wd.health().leaked_threads != leaked:
                    await asyncio.sleep(0.01)
                say("leaked", count=leaked)
                input()
                for _ in range(3): gate.put(None)

        asyncio.run(main())
        """,
        GRACE=0.5,
    )
    agent.wait("leaked", count=3)
    assert len(agent.said("aborted")) == 5
    wait_for(lambda: len(stack.alerts.of("abort_failed")) == 3)
    wait_for(lambda: len(stack.alerts.of("session_aborted")) == 2)
    for failure in stack.alerts.of("abort_failed"):
        assert failure["blockExited"] is True
        (thread,) = failure["leakedThreads"]
        assert thread["stuckAt"] == agent.place("# hangs", "tool")

    agent.tell()
    agent.wait("leaked", count=0)
    wait_for(lambda: len(stack.alerts.of("session_aborted")) == 5)
    assert not agent.said("side effect")


def test_two_bare_locks_are_an_honest_failure(stack, stage):
    agent = stage(
        """
        a, b, both_hold = threading.Lock(), threading.Lock(), threading.Barrier(2)

        def left(s):
            with a:
                both_hold.wait()
                with b: pass  # left hangs

        def right(s):
            with b:
                both_hold.wait()
                with a: pass  # right hangs

        in_thread("left", left), in_thread("right", right)
        input()
        """,
        GRACE=0.5,
    )
    for side in ("left", "right"):
        failure = stack.alerts.wait("abort_failed", sessionId=side)
        assert (failure["reason"], failure["blockExited"]) == ("no_progress", False)
        assert failure["leakedThreads"][0]["stuckAt"] == agent.place(f"# {side} hangs", side)
        assert functions_in(stack.snapshot(sessionId=side)["threads"][0])[-1] == side
    assert not stack.alerts.of("session_aborted")


@pytest.mark.parametrize("take", ["lock.acquire(); lock.release()", "with lock: pass"])
def test_a_lock_that_is_granted_after_the_abort_is_not_leaked(stack, stage, take):
    agent = stage(
        f"""
        lock = threading.Lock()

        def work(s):
            {take}
            while True: time.sleep(0.01)

        with lock:
            worker = in_thread("s", work)
            input()
        worker.join()
        say("lock", free=lock.acquire(timeout=5))
        """,
        GRACE=0.3,
    )
    stack.alerts.wait("abort_failed")
    agent.tell()
    assert agent.wait("lock")["free"]
    stack.alerts.wait("session_aborted")


def test_a_plain_thread_works_for_the_session_while_its_step_is_open(stack, stage):
    agent = stage("""
        pair = socket.socketpair()

        def helper(s):
            try:
                with s.step("helper"):
                    pair[0].sendall(bytes(10**8))  # hangs
            except BaseException:
                pass
            input()
            say("helper lives on")

        def work(s):
            thread = threading.Thread(target=helper, args=(s,))
            thread.start()
            threading.Event().wait()

        watched("s", work)
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "helper")
    stack.watched_for(0.3)
    agent.tell()
    agent.wait("helper lives on")


@pytest.mark.parametrize("where", ["watched", "in_thread"])
def test_a_thread_that_polls_in_short_waits_is_freed(stack, stage, where):
    agent = stage(f"""
        def poll(s):
            while not threading.Event().wait(0.002):  # polls
                pass

        {where}("s", poll)
        input()
    """)
    assert_freed(stack, agent, "no_progress", "# polls", "poll")


def test_a_loop_inside_a_session_gets_time_to_close_its_generators(stack, stage):
    agent = stage("""
        async def stream():
            try:
                yield
            finally:
                await asyncio.sleep(0.3)
                say("closed")

        async def main():
            main.stream = stream()
            await anext(main.stream)
            await forever()  # stuck

        in_thread("s", lambda s: asyncio.run(main())).join()
    """)
    assert_freed(stack, agent, "no_progress", "# stuck", "main")
    assert agent.said("closed")


def test_a_thread_can_be_inspected_while_it_is_making_another():
    def __init__(self):
        frame = sys._getframe()
        waits.append(Links(INERT).of(Worker(1, [frame], thread=1)))

    waits = []
    __init__.__code__ = __init__.__code__.replace(co_filename=threading.__file__)
    type("Unfinished", (threading.Thread,), {"__init__": __init__})()
    assert [each.work for each in waits] == [[]]
