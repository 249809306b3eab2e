"""Redis and one daemon, with no broker, and with no more rights in Redis than the docs give."""

import json
from urllib.parse import quote

from deployments.topologies import PASSWORD, documented_users
from support.dashboard import READ_TOKEN, Client, Dashboard, hold
from support.servers import Process
from support.stack import COMMAND
from support.waiting import wait_for

AGENT = """
    wd = Watchdog(service=os.environ["SERVICE"])
    input()
    try:
        with wd.session("job", idle=0.3):
            time.sleep(600)
    except SessionAborted as error:
        say("freed", reason=error.reason)
"""


def test_two_services_are_freed_one_is_notified_and_a_reader_cannot_abort(bare_stack, webhook):
    stack, hook = bare_stack, webhook()
    users = {}
    for name, rules in documented_users(stack.namespace).items():
        stack.client.execute_command("ACL", "SETUSER", name, *rules)
        url = stack.redis.url.replace("//", f"//{name}:{quote(PASSWORD, safe='')}@")
        users[name.removeprefix("watchdog-")] = {"SESSION_WATCHDOG_REDIS_URL": url}
    stack.env |= users["operator"]
    noisy, billing = (
        stack.agent(AGENT, env=users["agent"] | {"SERVICE": name})
        for name in ("noisy-1", "billing")
    )
    watch = stack.enter_context(Process(stack.folder, "watch"))
    watch.spawn([*COMMAND, "watch", "--since=0"], stack.env)
    flags = "--notify", "--group-wait=0.2", "--group-interval=0.2"
    site = Dashboard.start(stack, *flags, SESSION_WATCHDOG_NOTIFY_URLS=hook.url, **users["daemon"])
    silence = "silence", "add", "--service", "noisy*", "--for", "1h", "--comment", "known"
    assert stack.cli(*silence, env=users["agent"]).returncode == 1
    assert stack.cli(*silence).returncode == 0

    # The silenced one goes first, so a message about the other shows that it was passed over.
    for agent in noisy, billing:
        agent.tell()
        agent.wait("freed", reason="no_progress")
        agent.finish()
    assert "1 session hung" in hook.wait("Service: billing")["title"]
    hook.wait("1 aborted")
    assert hook.saying("noisy") == []
    history = json.loads(stack.cli("incidents", "--json").stdout)
    assert [
        (e["service"], e["outcome"], (e["silenced"] or {}).get("comment")) for e in history
    ] == [
        ("billing", "session_aborted", None),
        ("noisy-1", "session_aborted", "known"),
    ]
    wait_for(lambda: watch.log.count("session_aborted") == 2, lambda: watch.log)
    assert all(("silenced by" in line) == ("noisy" in line) for line in watch.log.splitlines())

    reader, aborts = Client(site.port, READ_TOKEN), hold(stack, stack.watchdog(), "healthy")
    listed = reader.wait("/api/sessions", lambda got: got["sessions"])
    assert [each["sessionId"] for each in listed["sessions"]] == ["healthy"]
    assert reader.send("POST", "/api/sessions/healthy/abort").status == 403
    assert (stack.live_sessions(), aborts.empty()) == (["healthy"], True)

    doctor = stack.cli("doctor", "--json", env=users["daemon"])
    assert {each["result"] for each in json.loads(doctor.stdout)} == {"ok"}
    site.wait("/api/page/overview", lambda got: got["unsentAlerts"] == 0)
    metrics = reader.send("GET", "/metrics").text
    assert "session_watchdog_leader{" in metrics
    assert "session_watchdog_broker_up{" not in metrics
    assert (reader.send("GET", "/healthz").status, '"error"' in site.daemon.log) == (200, False)
