"""The main job, with every part a real process."""

import os
import stat


def test_a_hung_await_is_reported_exported_and_freed(stack):
    agent = stack.agent("""
        async def answer(s):
            with s.step("call_model"):
                await asyncio.Event().wait()  # hangs

        async def main():
            wd = Watchdog(service="support")
            try:
                async with wd.session("ticket-42", idle=0.3, labels={"team": "a"}) as s:
                    s.note(customer=7, api_key="sk-" + "x" * 20)
                    s.on_abort(lambda: say("released"))
                    try:
                        await answer(s)
                    finally:
                        say("cleaned up")
            except SessionAborted as e:
                say("aborted", reason=e.reason, step=e.step, at=e.stuck_at, incident=e.incident_id)
            async with wd.session("ticket-43"):
                say("carried on")

        asyncio.run(main())
    """)
    agent.finish()
    stack.alerts.wait("session_aborted")
    place = agent.place("# hangs", "answer")

    verdict = stack.alerts.wait("deadlock_detected")
    assert (
        stack.alerts.topics[0] == f"watchdog/{stack.namespace}/deadlock_detected/support/ticket-42"
    )
    assert stack.alerts.types() == ["deadlock_detected", "session_aborted"]
    assert (verdict["reason"], verdict["stagnantStep"]) == ("no_progress", "call_model")
    assert (verdict["stuckAt"], verdict["pid"], verdict["labels"]) == (
        place,
        agent.pid,
        {"team": "a"},
    )
    assert verdict["inactiveDurationMs"] >= 300
    assert verdict["suggestedAction"] == "SAFE_ABORT_AND_INTERVENE"

    assert agent.wait("aborted") == {
        "word": "aborted",
        "reason": "no_progress",
        "step": "call_model",
        "at": place,
        "incident": verdict["incidentId"],
    }
    assert agent.said("cleaned up") and agent.said("released") and agent.said("carried on")

    snapshot = stack.snapshot()
    assert (snapshot["stuckAt"], snapshot["notes"]) == (
        place,
        {"customer": 7, "api_key": "[masked]"},
    )
    path = stack.alerts.wait("snapshot_exported")["snapshotPath"]
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    assert stack.live_sessions() == []


def test_a_blocked_main_thread_and_a_spinning_worker_are_freed(stack):
    agent = stack.agent("""
        wd = Watchdog()

        def watched(name, work):
            try:
                with wd.session(name, idle=0.3):
                    work()
            except SessionAborted as e:
                say(name, at=e.stuck_at)

        def spin():
            while True: pass  # spins

        def sleep():
            time.sleep(600)  # sleeps

        worker = threading.Thread(target=watched, args=("worker", spin))
        worker.start()
        watched("main", sleep)
        worker.join()
    """)
    agent.finish()
    assert agent.wait("main")["at"] == agent.place("# sleeps", "sleep")
    assert agent.wait("worker")["at"] == agent.place("# spins", "spin")
    for name in ("main", "worker"):
        stack.alerts.wait("session_aborted", sessionId=name)


def test_a_killed_process_is_silent_and_then_lost(stack):
    agent = stack.agent("""
        with Watchdog(lease=0.3).session("job") as s, s.step("download"):
            input()
    """)
    stack.wait_for_step("download")
    agent.kill()
    verdict = stack.alerts.wait("deadlock_detected")
    assert (verdict["reason"], verdict["stagnantStep"]) == ("process_silent", "download")
    stack.alerts.wait("session_lost", incidentId=verdict["incidentId"])
    assert stack.live_sessions() == []


def test_two_locks_in_opposite_order_cost_one_victim(stack):
    agent = stack.agent("""
        wd, both_hold = Watchdog(), threading.Barrier(2)
        locks = {"a": threading.Lock(), "b": threading.Lock()}

        def work(first, second):
            try:
                with wd.session(first) as s, s.acquire(locks[first], first):
                    both_hold.wait()
                    with s.acquire(locks[second], second):
                        say("finished")
            except SessionAborted as e:
                say("aborted", reason=e.reason)

        for order in ("ab", "ba"):
            threading.Thread(target=work, args=order).start()
    """)
    agent.finish()
    assert [each["reason"] for each in agent.said("aborted")] == ["wait_cycle"]
    assert len(agent.said("finished")) == 1
    assert sorted(stack.alerts.wait("deadlock_detected")["cycle"]) == ["a", "b"]
