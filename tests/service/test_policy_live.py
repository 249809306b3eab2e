"""The policy in the settings file, on real agents."""

import signal

from support.waiting import wait_for

HANGS = """
    async def hang(name, service="support", wake=None, **options):
        try:
            async with dogs[service].session(name, **{"idle": 0.2, **options}) as s:
                with s.step("call"):
                    await (wake or asyncio.Event()).wait()  # hangs
                say("woke", name=name)
                while True:
                    s.touch()
                    await asyncio.sleep(0.01)
        except SessionAborted as e:
            say("aborted", name=name, step=e.step, at=e.stuck_at)

    dogs = {name: Watchdog(service=name) for name in ("support", "billing-eu")}

    async def main():
        tasks, wakes = [], {}
        while line := await asyncio.to_thread(sys.stdin.readline):
            options = json.loads(line)
            if options["name"] in wakes:
                wakes[options["name"]].set()
            else:
                wake = wakes[options["name"]] = asyncio.Event()
                tasks.append(asyncio.create_task(hang(wake=wake, **options)))

    asyncio.run(main())
"""
ALERT_ONLY = '[[policy.rules]]\naction = "alert"\n'
ONE_AN_HOUR = "[policy]\naborts_per_second = 0.0003\n"


def hang(stack, agent, name, more=""):
    agent.tell(f'{{"name": "{name}"{more}}}')
    stack.alerts.wait("snapshot_exported", sessionId=name)


def aborted(stack):
    stack.watched_for(0.4)
    return {each["sessionId"] for each in stack.alerts.of("session_aborted")}


def test_rules_choose_by_service_label_and_reason(service):
    service.start(f"""
        {ALERT_ONLY}service = "billing-*"
        {ALERT_ONLY}labels = {{ tier = "batch" }}
        {ALERT_ONLY}reason = "session_timeout"
    """)
    stack = service.stack
    agent = stack.agent(HANGS)
    hang(stack, agent, "by service", ', "service": "billing-eu"')
    hang(stack, agent, "by label", ', "labels": {"tier": "batch"}')
    hang(stack, agent, "by reason", ', "idle": 60, "timeout": 0.2')
    hang(stack, agent, "no rule", ', "labels": {"tier": "live"}')
    stack.alerts.wait("session_aborted")
    assert aborted(stack) == {"no rule"}
    assert len(stack.alerts.of("deadlock_detected")) == 4


def test_a_reload_changes_the_rules_and_a_bad_file_does_not(service):
    service.start(ALERT_ONLY)
    stack = service.stack
    agent = stack.agent(HANGS)

    refusal = service.reload("[policy]\nobserv = false", outcome="reload_refused")
    assert str(service.config) in refusal["error"] and 'mean "observe"?' in refusal["error"]
    hang(stack, agent, "under the old rules")

    assert service.reload("")["policy"] == "default rules"
    hang(stack, agent, "under the new rules")
    stack.alerts.wait("session_aborted")
    assert aborted(stack) == {"under the new rules"}
    assert not service.logged("restart_needed")


def test_the_observe_flag_outlasts_a_reload(service):
    service.start("", "--observe")
    service.reload("[policy]\nobserve = false")
    hang(service.stack, service.stack.agent(HANGS), "watched")
    assert aborted(service.stack) == set()


def test_a_reload_names_the_settings_that_need_a_restart(service):
    unset = {"SESSION_WATCHDOG_SNAPSHOT_DIR": ""}
    service.start('snapshot_dir = "first"', env=unset)
    # The variable still beats the file's namespace, so that has not changed.
    service.reload('snapshot_dir = "second"\nnamespace = "other"')
    assert service.wait("restart_needed")["keys"] == ["snapshot_dir"]
    hang(service.stack, service.stack.agent(HANGS), "job")
    assert len(list((service.config.parent / "first").iterdir())) == 1


def test_the_cap_delays_aborts_but_not_alerts_and_drops_none(service):
    service.start(ONE_AN_HOUR)
    stack = service.stack
    agent = stack.agent(HANGS)
    names = ["first", "second", "recovers", "fourth"]
    for name in names:
        hang(stack, agent, name)
    stack.alerts.wait("session_aborted")
    assert aborted(stack) == {"first"}

    agent.tell('{"name": "recovers"}')
    stack.alerts.wait("session_recovered", sessionId="recovers")
    service.reload("[policy]\nobserve = true")
    assert aborted(stack) == {"first"}

    # What is held back is in Redis, so it outlives the daemon.
    service.daemon.kill()
    service.start("[policy]\naborts_per_second = 20")
    wait_for(lambda: len(agent.said("aborted")) >= 3, lambda: agent.log)
    for name in ("second", "fourth"):
        stack.alerts.wait("session_aborted", sessionId=name)
        assert stack.alerts.types(sessionId=name) == ["deadlock_detected", "session_aborted"]
    place = agent.place("# hangs", "hang")
    assert {(each["step"], each["at"]) for each in agent.said("aborted")} == {("call", place)}


def test_the_victim_of_a_cycle_is_aborted_under_a_cap_and_told_where(service):
    service.start(ONE_AN_HOUR)
    agent = service.stack.agent("""
        async def wait(name, other):
            try:
                async with wd.session(name) as s:
                    with s.waiting("reply", on=other):
                        await asyncio.Event().wait()  # hangs
            except SessionAborted as e:
                say("aborted", reason=e.reason, at=e.stuck_at)

        async def main():
            await asyncio.gather(wait("a", "b"), wait("b", "a"))

        wd = Watchdog()
        asyncio.run(main())
    """)
    told = agent.wait("aborted")
    assert (told["reason"], told["at"]) == ("wait_cycle", agent.place("# hangs", "wait"))


def test_a_rule_can_abort_a_silent_process_once_it_is_back(service):
    service.start('[[policy.rules]]\nreason = "process_silent"\naction = "abort"')
    stack = service.stack
    agent = stack.agent("""
        try:
            with Watchdog(lease=1).session("job") as s, s.step("work"):
                time.sleep(600)
        except SessionAborted as e:
            say("aborted", reason=e.reason)
    """)
    stack.wait_for_step("work")
    agent.popen.send_signal(signal.SIGSTOP)
    stack.alerts.wait("deadlock_detected", reason="process_silent")
    agent.resume()
    assert agent.wait("aborted")["reason"] == "process_silent"
