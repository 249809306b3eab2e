"""Reading another thread's frames must never crash the host, or leave its collector off."""

import gc
import subprocess
import sys

from agents_sdk._runtime.frames import collector_paused
from support.waiting import PATIENCE


def test_a_thread_may_leave_its_frames_during_a_collection():
    source = """if True:
        import gc, threading, time
        from agents_sdk._runtime.frames import locals_of, stack, top_frames

        def dive(depth):
            return dive(depth - 1) if depth else time.sleep(0.0002)

        def work():
            while True:
                dive(400)
                time.sleep(0.0002)

        (thread := threading.Thread(target=work, daemon=True)).start()
        gc.callbacks.append(lambda *_: time.sleep(0.0003))  # As a finalizer that does I/O.
        gc.set_threshold(50)
        for _ in range(100):
            time.sleep(0.0001)
            for frame in stack(top_frames()[thread.ident])[-60:]:
                locals_of(frame)
        assert gc.isenabled()
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=PATIENCE)


def test_the_collector_waits_for_the_last_of_overlapping_readers():
    first, second = collector_paused(), collector_paused()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert gc.isenabled() == (sys.version_info >= (3, 12))


def test_a_task_may_be_read_while_it_runs():
    source = """if True:
        import asyncio
        from agents_sdk._runtime.frames import await_chain

        def look(*_):
            assert len(await_chain(asyncio.current_task())) == 1

        class Looks:
            __enter__ = __exit__ = __getitem__ = __add__ = look
            value = property(look)

        async def main():
            for _ in range(3_000):
                with Looks():
                    look(), Looks()[0], Looks() + 1, Looks().value, list(map(look, [1]))

        asyncio.run(main())
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=PATIENCE)
