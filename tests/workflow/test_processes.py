"""`kill -9` at every point, forks, and processes that share a store."""

import pytest

from support.waiting import PATIENCE

# The world outside is a file of lines. What a kill leaves behind can change only at a write to
# the store or a line of the stage's own functions, so the victim dies at each of those in turn.
KILLS = """
    import itertools, pathlib, signal
    from agents_sdk.workflow import current_stage

    wd = Watchdog(service="shop")
    wd.checkpoints.list()  # Imports a server's driver once, for all the forks.
    import sqlite3  # A missing file is listed without it.
    world = pathlib.Path(__file__).with_name("world")

    def lines():
        return world.read_text().splitlines()

    def write(line):
        with world.open("a") as file:
            file.write(line + "\\n")

    def standing():
        charges = [line.split()[1] for line in lines() if line.startswith("charge")]
        return [key for key in charges if f"refund {key}" not in lines()]

    def stage_charge():
        key = current_stage().idempotency_key
        if REMEDY != "key" or key not in standing():
            write(f"charge {key}")
        if loses_reply and current_stage().attempt == 1:
            raise TimeoutError
        return key

    def stage_check():
        return next(iter(standing()), None)

    def stage_compensate():
        write(f"refund {current_stage().idempotency_key}")
        return None

    def stage_verify(key):
        return key in standing()

    remedy = {} if REMEDY == "key" else {REMEDY: globals()[f"stage_{REMEDY}"]}

    def order(id):
        with wd.session(id) as s:
            while True:
                try:
                    key = s.once("charge", stage_charge, verify=stage_verify, **remedy)
                    write(f"returned {key}")
                    return key
                except TimeoutError:
                    pass

    def die_at(point):
        passed = itertools.count()

        def step(frame, event, _):
            if frame.f_code.co_name == "__call__":
                writes = frame.f_locals["sql"].startswith(("INSERT", "UPDATE", "DELETE", "COMMIT"))
                is_point = writes and event == "return"
            else:
                is_point = event == "line"
            if is_point and next(passed) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            return step

        def trace(frame, *_):
            if frame.f_code.co_qualname.startswith(("stage_", "_Transaction.__call__")):
                return step

        threading.settrace(trace)
        sys.settrace(trace)

    left = set()
    for point in itertools.count():
        world.write_text("")
        if (victim := os.fork()) == 0:
            loses_reply = True
            die_at(point)
            order(f"order-{point}")
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])
        before, stored = lines(), wd.checkpoints.list(f"order-{point}")
        left.add((*(each.done for each in stored), bool(standing())))
        loses_reply = False
        key = order(f"order-{point}")
        assert standing() == [key], (point, before, lines())
        if stored and stored[0].done:
            assert lines() == [*before, f"returned {key}"], (point, before, lines())
        if status != -signal.SIGKILL:
            break
    say("survived", points=point, status=status, left=sorted(left))
"""


@pytest.mark.parametrize("remedy", ["key", "check", "compensate"])
def test_a_kill_at_any_point_leaves_exactly_one_charge(idle_stack, url, remedy):
    env = {"SESSION_WATCHDOG_CHECKPOINTS_URL": url}
    agent = idle_stack.agent(f"\n    REMEDY = {remedy!r}{KILLS}", env=env)
    assert agent.popen.wait(3 * PATIENCE) == 0, agent.log
    (end,) = agent.said("survived", status=0)
    # Not begun; begun without and with its effect; done. An effect with no record is never left.
    assert end["left"] == [[False], [False, False], [False, True], [True, True]]
    # Five transactions or more, of two writes or more, and the stage's own lines.
    assert end["points"] > 10


def test_processes_forked_amid_transactions_share_the_store(idle_stack, url):
    agent = idle_stack.agent(
        """
        wd, done = Watchdog(service="shop"), threading.Event()

        def work(id, until):
            with wd.session(id) as s:
                number = 0
                while not until(number):
                    assert s.once(str(number), lambda: id) == id
                    number += 1

        with wd.session("parent") as inherited:
            inherited.once("first", lambda: 1)
            busy = threading.Thread(target=work, args=("busy", lambda _: done.is_set()))
            busy.start()
            children = []
            for number in range(4):
                if (child := os.fork()) == 0:
                    try:
                        inherited.once("second", lambda: 2)
                    except RuntimeError:
                        work(f"child-{number}", lambda count: count == 10)
                    wd.close()
                    os._exit(0)
                children.append(child)
            done.set()
            statuses = [os.waitpid(child, 0)[1] for child in children]
            busy.join()
            stored = [len(wd.checkpoints.list(f"child-{number}")) for number in range(4)]
            say("end", statuses=statuses, stored=stored, own=inherited.once("second", lambda: 3))
        """,
        env={"SESSION_WATCHDOG_CHECKPOINTS_URL": url},
    )
    agent.finish()
    assert agent.said("end", statuses=[0] * 4, stored=[10] * 4, own=3), agent.log
    assert "Traceback" not in agent.log
