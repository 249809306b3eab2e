"""`watch` and `mosquitto_sub`, as real processes."""

import json
import signal
import subprocess
from urllib.parse import unquote

from support.event_log import append
from support.servers import Process, free_port, program
from support.stack import COMMAND
from support.waiting import PATIENCE, wait_for

ODD_IDS = ["a/b/#", "+", "$SYS", "\uffff", "nul\0", "語" * 85 + "x", "[red]\x1b[2J\n\u202e", "-"]


def watch(stack, *flags, **options):
    process = stack.enter_context(Process(stack.folder / f"watch{len(flags)}", "watch"))
    return process.spawn([*COMMAND, "watch", *flags], stack.env, **options)


def test_any_valid_id_reaches_mosquitto_sub_and_watch_as_text(stack):
    plain = stack.enter_context(Process(stack.folder / "plain", "sub"))
    where = ["-h", "127.0.0.1", "-p", stack.broker.port, "-t", f"watchdog/{stack.namespace}/#"]
    plain.spawn([program("mosquitto_sub"), *where, "-q", "1", "-v"])
    wait_for(lambda: "online" in plain.log)
    as_json, as_text = watch(stack, "--since", "0", "--json"), watch(stack, "--since", "0")
    stack.agent(f"""
        wd = Watchdog(service="a/+")

        async def hang(id):
            try:
                async with wd.session(id, idle=0.2):
                    await asyncio.Event().wait()
            except SessionAborted:
                pass

        async def main():
            await asyncio.gather(*map(hang, {ODD_IDS!a}))

        asyncio.run(main())
    """).finish()
    count = 3 * len(ODD_IDS)
    wait_for(lambda: plain.log.count("\n") == count + 1, lambda: plain.log)
    wait_for(lambda: as_json.log.count("\n") == as_text.log.count("\n") == count)

    lines = [line.split(" ", 1) for line in plain.log.split("\n")[1:-1]]
    events = [json.loads(payload) for _, payload in lines]
    assert {each["sessionId"] for each in events} == set(ODD_IDS)
    for (topic, _), event in zip(lines, events, strict=True):
        levels = [unquote(each) for each in topic.split("/")]
        assert levels[2:] == [event["type"], "a/+", event["sessionId"]]
    assert [json.loads(line) for line in as_json.log.splitlines()] == events
    assert r"a/+/[red]\x1b[2J\n\u202e no_progress" in as_text.log
    assert not set(as_text.log + as_json.log) & set("\x1b\0\u202e")

    before = as_text.log
    as_text.popen.send_signal(signal.SIGINT)
    assert (as_text.popen.wait(PATIENCE), as_text.log) == (0, before)


def test_a_closed_pipe_ends_it_quietly(stack):
    append(stack.client, stack.namespace, 2_000)
    busy = watch(stack, "--since", "0", stdout=subprocess.PIPE)
    idle = watch(stack, "--since", "1999", "--json", stdout=subprocess.PIPE)
    for process in (busy, idle):
        assert b"deadlock_detected" in process.popen.stdout.readline()
        process.popen.stdout.close()
        assert (process.popen.wait(PATIENCE), process.log) == (0, "")


def test_with_no_broker_it_gives_the_mend(idle_stack):
    result = idle_stack.cli("watch", "--mqtt", f"mqtt://me:hunter2@127.0.0.1:{free_port()}")
    assert (result.returncode, result.stdout) == (1, "")
    assert "refused the connection" in result.stderr and "--mqtt" in result.stderr
    assert "Traceback" not in result.stderr and "hunter2" not in result.stderr
