"""A process that is told to stop ends as it would have, and its sessions page nobody."""

import signal
import subprocess
import sys

import pytest

from agents_sdk import Watchdog
from support.schemas import strict
from support.stack import COMMAND
from support.waiting import PATIENCE, wait_for
from support.webhook import Webhook

# One session on the main thread, and one on a thread that never unwinds.
BUSY = """
    import ctypes, signal
    BEFORE
    wd = Watchdog(lease=LEASE)
    AFTER
    def background():
        with wd.session("background"):
            threading.Event().wait()
    threading.Thread(target=background, daemon=True).start()
    with wd.session("main", labels={"tier": "gold"}):
        WORK
"""
NO_CORE = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
# Locking a mutex twice waits for ever, and no signal breaks that wait.
STUCK_IN_C = (
    "lock, mutex = ctypes.{}(None).pthread_mutex_lock, ctypes.create_string_buffer(64); input();"
    " lock(mutex); say('entering'); lock(mutex)"
)


def busy(stack, before="", after="", work="time.sleep(600)", lease=600, under=()):
    """With the long lease, the end cannot have been found by waiting it out."""
    source = BUSY.replace("BEFORE", before).replace("AFTER", after).replace("WORK", work)
    agent = stack.agent(source.replace("LEASE", str(lease)), under=under)
    wait_for(lambda: {"background", "main"} <= set(stack.live_sessions()), lambda: agent.log)
    return agent


def on_sigterm(code):
    return f"signal.signal(signal.SIGTERM, lambda *_: {code})"


def stop(agent):
    agent.popen.terminate()
    return agent.popen.wait(PATIENCE)


def all_events(stack):
    wait_for(lambda: not stack.live_sessions(), lambda: stack.alerts.events)
    stack.watched_for(0.3)
    return sorted((e["type"], e["reason"], e["sessionId"]) for e in stack.alerts.events)


def stopped(*sessions):
    return [("session_stopped", "process_stopped", each) for each in sessions]


@pytest.mark.parametrize(
    ("how", "status"),
    [
        pytest.param({}, -15, id="default action"),
        pytest.param({"work": "while True: pass"}, -15, id="default action, while computing"),
        pytest.param({"before": on_sigterm("sys.exit(3)")}, 3, id="handler set first"),
        pytest.param({"after": on_sigterm("sys.exit(3)")}, 3, id="handler set later"),
        pytest.param({"after": on_sigterm("os._exit(4)")}, 4, id="handler that skips atexit"),
        pytest.param(
            {"after": on_sigterm("(signal.signal(15, signal.SIG_DFL), signal.raise_signal(15))")},
            -15,
            id="handler that raises it again",
        ),
    ],
)
def test_open_sessions_end_as_stopped_and_the_status_is_unchanged(stack, how, status):
    agent = busy(stack, **how)
    assert stop(agent) == status
    assert all_events(stack) == stopped("background", "main")
    event = stack.alerts.wait("session_stopped", sessionId="main")
    strict("event").validate(event)
    assert (event["incidentId"], event["suggestedAction"]) == (None, "NONE")
    assert (event["labels"], event["pid"]) == ({"tier": "gold"}, agent.pid)
    assert not stack.client.exists(stack.keys("incidents"))
    assert "Stack" not in agent.log


def test_a_second_sigquit_is_no_crash_if_the_first_one_s_handler_let_it_kill(stack):
    handler = "lambda *_: (signal.signal(3, signal.SIG_DFL), signal.raise_signal(3))"
    agent = busy(stack, NO_CORE, f"signal.signal(3, {handler})", lease=1)
    agent.popen.send_signal(signal.SIGQUIT)
    assert agent.popen.wait(PATIENCE) == -signal.SIGQUIT
    assert all_events(stack) == stopped("background", "main")


def test_a_main_thread_that_waits_in_c_does_not_keep_the_stop_from_being_told(stack):
    agent = busy(stack, work=STUCK_IN_C.format("CDLL"))
    agent.tell()
    agent.wait("entering")
    assert stop(agent) == -15
    assert all_events(stack) == stopped("background", "main")


def test_a_process_frozen_in_c_still_dies_of_the_signal_and_is_reported(stack):
    agent = busy(stack, work=STUCK_IN_C.format("PyDLL"), lease=1)
    agent.tell()
    stack.alerts.wait("deadlock_detected", reason="process_silent")
    assert stop(agent) == -15


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_host_s_own_dump_of_stacks_still_works_in_a_frozen_process(stack, when):
    dump = {when: "import faulthandler; faulthandler.register(15, chain=True)"}
    agent = busy(stack, work=STUCK_IN_C.format("PyDLL"), **dump)
    agent.tell()
    agent.wait("entering")
    assert stop(agent) == -15
    assert "most recent call first" in agent.log


def test_no_line_runs_after_a_process_has_sent_itself_the_signal(stack):
    agent = busy(stack, work="input(); signal.raise_signal(15); say('survived')")
    agent.tell()
    assert (agent.popen.wait(PATIENCE), agent.said("survived")) == (-15, [])


def test_a_watchdog_made_on_another_thread_tells_of_the_stop_too(stack):
    agent = stack.agent("""
        def work():
            with Watchdog(lease=600).session("job"):
                threading.Event().wait()
        threading.Thread(target=work).start()
    """)
    wait_for(stack.live_sessions, lambda: agent.log)
    assert stop(agent) == -15
    assert all_events(stack) == stopped("job")


def test_while_draining_only_the_sessions_that_are_cut_short_count_as_stopped(stack):
    agent = stack.agent("""
        import signal
        wd = Watchdog(lease=600)
        async def job(name, told):
            async with wd.session(name):
                await told.wait()
                if name == "fails":
                    raise ValueError
                if name == "too long":
                    await asyncio.Event().wait()
        async def main():
            told = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
            jobs = [asyncio.create_task(job(n, told)) for n in ("finishes", "fails", "too long")]
            await asyncio.gather(*jobs[:2], return_exceptions=True)
        asyncio.run(main())
    """)
    wait_for(lambda: len(stack.live_sessions()) == 3, lambda: agent.log)
    assert stop(agent) == 0
    assert all_events(stack) == stopped("too long")


@pytest.mark.parametrize(
    ("end", "is_told_first"),
    [("os.kill(os.getpid(), 9)", False), ("os._exit(1)", False)]
    + [(each, True) for each in ("os.kill(os.getpid(), 9)", "ctypes.string_at(0)")],
)
def test_a_crash_still_pages_even_after_a_sigterm(stack, end, is_told_first):
    agent = busy(stack, NO_CORE, on_sigterm("say('told')"), f"input(); {end}", lease=1)
    if is_told_first:
        agent.popen.terminate()
        agent.wait("told")
    agent.tell()
    for name in ("main", "background"):
        stack.alerts.wait("deadlock_detected", reason="process_silent", sessionId=name)
    assert stack.alerts.of("session_stopped") == []


def test_a_hang_while_draining_is_still_freed(stack):
    work = "input(); current_session().step('drain', timeout=0.2).__enter__(); time.sleep(600)"
    agent = busy(stack, after=on_sigterm("say('told')"), work=work)
    agent.popen.terminate()
    agent.wait("told")
    agent.tell()
    stack.alerts.wait("session_aborted", sessionId="main")
    assert stack.alerts.of("session_stopped", sessionId="main") == []


def test_an_incident_that_is_open_at_the_stop_ends_and_is_not_lost(idle_stack):
    idle_stack.start_daemon("--observe")
    work = "current_session().step('hangs', timeout=0.2).__enter__(); time.sleep(600)"
    agent = busy(idle_stack, work=work)
    incident = idle_stack.alerts.wait("deadlock_detected")["incidentId"]
    assert stop(agent) == -15
    idle_stack.alerts.wait("session_ended", incidentId=incident)


def test_a_stop_while_no_daemon_runs_is_still_no_crash(idle_stack):
    assert stop(busy(idle_stack)) == -15
    idle_stack.start_daemon()
    assert all_events(idle_stack) == stopped("background", "main")


@pytest.mark.parametrize("flags", [(), ("--warnings",)])
def test_people_hear_of_a_stop_only_if_they_ask_for_warnings(idle_stack, flags):
    with Webhook() as hook:
        targets = {"SESSION_WATCHDOG_NOTIFY_URLS": hook.url}
        pace = "--group-wait", "100ms", "--group-interval", "100ms"
        idle_stack.start_daemon("--notify", *pace, *flags, env=targets)
        stop(busy(idle_stack))
        assert all_events(idle_stack) == stopped("background", "main")
        busy(idle_stack, lease=1).kill()
        hook.wait("process_silent")
        assert bool(hook.saying("told to stop")) == bool(flags)


def test_the_stop_does_not_wait_for_a_redis_that_is_frozen(private_stack):
    agent = busy(private_stack)
    private_stack.redis.pause()
    assert stop(agent) == -15


def test_thousands_of_sessions_all_get_their_event_once(stack):
    agent = stack.agent("""
        wd = Watchdog(lease=600)
        async def job(number):
            async with wd.session(f"job-{number:04}"):
                await asyncio.Event().wait()
        async def main():
            await asyncio.gather(*map(job, range(2000)))
        asyncio.run(main())
    """)
    wait_for(lambda: len(stack.live_sessions()) == 2000, lambda: agent.log)
    assert stop(agent) == -15
    wait_for(lambda: not stack.live_sessions())
    events = [each[1][b"event"] for each in stack.client.xrange(stack.keys("events"))]
    assert len(set(events)) == sum(b'"session_stopped"' in each for each in events) == 2000


def test_ending_forked_children_never_ends_their_parent(stack):
    agent = stack.agent("""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        wd, fork = Watchdog(lease=600), multiprocessing.get_context("fork")
        def work():
            with wd.session("child"):
                time.sleep(600)
        statuses = set()
        for number in range(21):
            child = fork.Process(target=threading.Event().wait if number else work)
            child.start()
            number or input()
            child.terminate()
            child.join()
            statuses.add(child.exitcode)
        say("ended", statuses=list(statuses))
        input()
    """)
    wait_for(stack.live_sessions, lambda: agent.log)
    agent.tell()
    assert agent.wait("ended")["statuses"] == [-15]
    stack.watched_for(1.5)
    agent.tell()
    agent.finish()
    assert all_events(stack) == stopped("child")


@pytest.mark.parametrize("flags", [(), ("--instrument",)])
def test_under_run_the_command_s_own_session_is_stopped_too(stack, flags):
    agent = busy(stack, under=[*COMMAND, "run", "--session", "command", *flags, "--"])
    wait_for(lambda: "command" in stack.live_sessions())
    assert stop(agent) == -15
    assert all_events(stack) == stopped("background", "command", "main")


def test_run_tells_of_the_stop_for_a_process_that_is_too_frozen_to(stack):
    under = [*COMMAND, "run", "--session", "command", "--"]
    agent = busy(stack, work=STUCK_IN_C.format("PyDLL"), under=under)
    wait_for(lambda: "command" in stack.live_sessions())
    agent.tell()
    agent.wait("entering")
    assert stop(agent) == -15
    assert all_events(stack) == stopped("background", "command", "main")


def test_a_gunicorn_worker_that_outlives_its_grace_period_can_still_crash(stack):
    """As after a reload, when gunicorn stops its old workers but kills none."""
    arbiter = (
        "import types; exec('(lambda self: signal.signal(15, lambda *_: 0))(arbiter)',"
        " {'__name__': 'gunicorn.arbiter', 'signal': signal,"
        " 'arbiter': types.SimpleNamespace(cfg=types.SimpleNamespace(graceful_timeout=0))})"
    )
    agent = busy(stack, after=arbiter, lease=2)
    (holder,) = stack.client.keys(stack.keys("holder", "*"))
    agent.popen.terminate()
    wait_for(lambda: stack.client.hget(holder, "stopping") == b"soon")
    wait_for(lambda: not stack.client.hget(holder, "stopping"))
    agent.kill()
    stack.alerts.wait("deadlock_detected", reason="process_silent")


def test_a_handler_that_must_not_interrupt_system_calls_still_does_not(stack):
    before = on_sigterm("say('told')") + "; signal.siginterrupt(15, False)"
    work = "say('read', count=ctypes.CDLL(None).read(0, ctypes.create_string_buffer(1), 1))"
    agent = busy(stack, before=before, work=work)
    agent.popen.terminate()
    stack.watched_for(0.3)
    agent.tell()
    assert (agent.wait("read")["count"], bool(agent.wait("told"))) == (1, True)


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_the_host_sees_only_its_own_handler(shared_redis, namespace, handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with Watchdog(shared_redis.url, namespace=namespace):
            assert signal.getsignal(signal.SIGTERM) is handler
            with pytest.raises(TypeError):
                signal.signal(signal.SIGTERM, "no handler")
            assert signal.signal(signal.SIGTERM, repr) is handler
            assert signal.signal(signal.SIGTERM, handler) is repr
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("setting", "status"), [("signal.signal(15, signal.SIG_IGN)", 0), ("wd.close()", -15)]
)
def test_an_ignored_signal_stays_ignored_and_a_closed_watchdog_leaves_no_trace(
    shared_redis, setting, status
):
    source = f"""if True:
        import signal, time, agents_sdk
        wd = agents_sdk.Watchdog({shared_redis.url!r})
        {setting}
        signal.raise_signal(15)
        time.sleep(1.5)
    """
    assert subprocess.run([sys.executable, "-c", source], timeout=PATIENCE).returncode == status


@pytest.mark.parametrize(
    "then",
    [
        "pass",
        "wd.close()",
        "faulthandler.register(15); faulthandler.unregister(15)",
        "os.fork() and os._exit(os.waitstatus_to_exitcode(os.wait()[1]))",
    ],
)
def test_a_handler_that_c_code_has_set_stays(shared_redis, then):
    source = f"""if True:
        import ctypes, faulthandler, os, signal, agents_sdk
        wd, libc = agents_sdk.Watchdog({shared_redis.url!r}), ctypes.CDLL(None)
        libc.signal(15, libc._exit)
        {then}
        signal.raise_signal(15)
    """
    assert subprocess.run([sys.executable, "-c", source], timeout=PATIENCE).returncode == 15


def test_a_frozen_process_still_dies_after_an_earlier_watchdog_was_closed_on_a_thread(stack):
    before = (
        "(closer := threading.Thread(target=Watchdog().close)).start(); closer.join();"
        " signal.signal(15, signal.SIG_DFL)"
    )
    agent = busy(stack, before=before, work=STUCK_IN_C.format("PyDLL"))
    agent.tell()
    agent.wait("entering")
    assert stop(agent) == -15
