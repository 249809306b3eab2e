"""The rights are those of docs/guides/connect.md, read from the page itself."""

import re
import shutil

import pytest
import redis

from agents_sdk.wire.address import RedisAddress
from deployments.checks import free_a_hang, listed_sessions, start_agent
from deployments.topologies import PASSWORD, ROOT, Node, documented_users, installed, url_of
from session_watchdog.store.client import Namespace, make_client
from session_watchdog.store.rights import AGENT, DAEMON, OPERATOR, ROLES, Lacking, lacking_rights
from support.stack import COMMAND
from support.waiting import wait_for

SERVERS = {
    "this machine's": lambda: None,
    "Redis 6.2": lambda: installed("redis-6.2", "bin", "redis-server"),
    "Valkey": lambda: shutil.which("valkey-server") or installed("valkey", "bin", "valkey-server"),
}
_OWN, *_OTHERS = SERVERS

_DEADLOCK = """
    wd = Watchdog(lease=1)
    async def wait(name, other):
        try:
            async with wd.session(name) as s:
                with s.waiting("a reply", on=other):
                    await asyncio.Event().wait()
        except SessionAborted:
            say("freed")
    async def main():
        await asyncio.gather(wait("a", "b"), wait("b", "a"))
    asyncio.run(main())
"""
_ASKS = """
    from agents_sdk.workflow import ask
    with Watchdog().session("asks") as s:
        answers = ask(s, "ship", "Ship?", timeout=0.3), ask(s, "refund", "Refund?")
        say("answers", outcomes=[each.outcome for each in answers])
"""
_FROZEN = """
    import re
    try:
        with Watchdog(lease=1).session("frozen", idle=1):
            re.match(r"(a+)+$", "a" * 64 + "!")  # backtracks
    except SessionAborted:
        say("freed")
"""


def server_with_users(folder, namespace, binary=None):
    server = Node(folder, binary=binary).start()
    for name, rules in documented_users(namespace).items():
        server.add_user(name, rules)
    return server


@pytest.mark.parametrize(
    "kind", [_OWN, *(pytest.param(each, marks=pytest.mark.other_servers) for each in _OTHERS)]
)
def test_the_documented_rights_are_enough_for_everything(
    kind, tmp_path, closing, stack_on, namespace
):
    server = closing(server_with_users(tmp_path, namespace, SERVERS[kind]()))
    as_agent, as_operator, as_daemon = (
        {"SESSION_WATCHDOG_REDIS_URL": url_of([server], path="/2", user=f"watchdog-{each}")}
        for each in ("agent", "operator", "daemon")
    )
    stack = stack_on(server)
    stack.client = closing(redis.Redis("127.0.0.1", server.port, 2, PASSWORD, protocol=2))
    daemon = stack.start_daemon(env=as_daemon)
    agent = start_agent(stack, as_agent)
    deadlocked = stack.agent(_DEADLOCK, env=as_agent)
    free_a_hang(stack, agent, "hung")
    deadlocked.wait("freed")
    deadlocked.kill()

    crashing = "wd = Watchdog(lease=1)\nwith wd.session('crashed'): input(); os.abort()"
    supervised = stack.agent(crashing, env=as_agent, under=[*COMMAND, "run", "--"])
    wait_for(lambda: "crashed" in stack.live_sessions(), lambda: supervised.log)
    supervised.tell()
    stack.alerts.wait("session_lost", sessionId="crashed")

    incident = stack.alerts.wait("session_aborted", sessionId="hung")["incidentId"]
    assert "healthy" in listed_sessions(stack, as_operator)
    asking = stack.agent(_ASKS, env=as_agent)
    request = stack.alerts.wait("input_needed", stagnantStep="refund")["requestId"]
    for command in (
        ["requests", "--all"],
        ["approve", request, "--by", "ann"],
        ["incidents"],
        ["show", incident[:8]],
        ["snapshot", "healthy"],
        ["abort", "healthy"],
    ):
        result = stack.cli(*command, env=as_operator)
        assert result.returncode == 0, result.stdout + result.stderr
    asking.wait("answers", outcomes=["expired", "approved"])
    assert daemon.terminate() == 0
    assert server.ask("ACL", "LOG") == []
    for env, role in ((as_agent, AGENT), (as_operator, OPERATOR), (as_daemon, DAEMON)):
        result = stack.cli("doctor", "--json", env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        assert f"needed by {role.name}" in result.stdout


def test_doctor_checks_the_documented_rights():
    users = documented_users("default")
    for name, role in (("agent", AGENT), ("operator", OPERATOR), ("daemon", DAEMON)):
        allowed = {each[1:] for each in users[f"watchdog-{name}"] if each.startswith("+")}
        assert role.commands == allowed - {"select", "cluster|slots"}


@pytest.mark.parametrize(
    "kind", [_OWN, *(pytest.param(each, marks=pytest.mark.other_servers) for each in _OTHERS)]
)
async def test_doctor_misses_no_command_and_leaves_no_key(kind, tmp_path, closing):
    server = closing(Node(tmp_path, "--rename-command", "XDEL", "", binary=SERVERS[kind]()).start())
    server.add_user("checked", ["on", f">{PASSWORD}", "~*", "+@all"])
    async with make_client(RedisAddress.parse(url_of([server], user="checked"))) as client:
        for command in sorted((DAEMON.commands | AGENT.commands) - {"eval", "evalsha", "xdel"}):
            server.add_user("checked", ["+@all", f"-{command}"])
            lacking = await lacking_rights(Namespace(client, "default"))
            assert lacking == Lacking({command, "xdel"})
            assert (lacking.intended_roles(), server.ask("DBSIZE")) == (list(ROLES), 0)
        server.add_user("checked", ["+@all", "resetkeys", "~watchdog:{default}:[^w]*"])
        assert (await lacking_rights(Namespace(client, "default"))).keys == {
            "waits",
            "wake",
            "warned",
        }


def test_the_documented_rights_cover_even_the_rarest_branch_of_each_script():
    users, package = documented_users("default"), ROOT / "watchdog" / "session_watchdog"
    operators = {"operator", "probe", "order", "withdraw", "sessions", "incidents", "progress"}
    operators.add("questions")
    scripts = [*(ROOT / "agents_sdk").rglob("*.lua"), *package.rglob("*.lua")]
    assert len(scripts) > 10
    for script in scripts:
        role = "operator" if script.stem in operators else "daemon"
        is_agents = script.parent.name in ("wire", "supervisor")
        user = f"watchdog-{'agent' if is_agents else role}"
        commands = re.findall(r"[(,] ?'([A-Z]{3,})'", script.read_text())
        words = {"WITHSCORES", "WITHVALUES", "LIMIT", "COUNT", "MAXLEN", "MINID"}
        needed = {f"+{each.lower()}" for each in commands if each not in words}
        assert needed - set(users[user]) == set(), f"{user} cannot run {script.name}"


def test_an_agent_can_touch_neither_the_event_log_nor_another_namespace(tmp_path, closing):
    server = closing(server_with_users(tmp_path, "ours"))
    agent = closing(redis.Redis.from_url(url_of([server], user="watchdog-agent"), protocol=2))
    in_a_script = "return redis.call(unpack(ARGV))", 1, "watchdog:{ours}:meta"
    assert agent.eval(*in_a_script, "XADD", "watchdog:{ours}:reports", "*", "report", "{}")
    for command in (
        ["XADD", "watchdog:{ours}:events", "*", "event", "{}"],
        ["XRANGE", "watchdog:{ours}:events", "-", "+"],
        ["UNLINK", "watchdog:{ours}:events"],
        ["RENAME", "watchdog:{ours}:reports", "watchdog:{ours}:events"],
        ["HSET", "watchdog:{ours}:incident:1", "outcome", "session_aborted"],
        ["HSET", "watchdog:{theirs}:inbox:1", "1", "{}"],
        ["FLUSHALL"],
    ):
        with pytest.raises(redis.exceptions.NoPermissionError):
            agent.execute_command(*command)
        with pytest.raises(redis.ResponseError, match=r"can't|permissions"):
            agent.eval(*in_a_script, *command)
    assert server.ask("KEYS", "*") == [b"watchdog:{ours}:reports"]


def test_the_documented_rule_lets_run_attach_the_stacks_of_a_frozen_process(
    tmp_path, closing, stack_on, namespace
):
    (rule,) = re.findall(r"`'(%R~\S+)'`", (ROOT / "docs/guides/connect.md").read_text())
    server = closing(server_with_users(tmp_path, namespace))
    rule = rule.replace("default", namespace)
    is_old = server.ask("INFO", "server")["redis_version"].startswith("6.")
    server.add_user("watchdog-agent", [rule.removeprefix("%R") if is_old else rule])
    stack = stack_on(server)
    stack.start_daemon()
    as_agent = {"SESSION_WATCHDOG_REDIS_URL": url_of([server], user="watchdog-agent")}
    agent = stack.agent(_FROZEN, env=as_agent, under=[*COMMAND, "run", "--"])
    agent.wait("freed")
    silence = stack.alerts.wait("deadlock_detected", reason="process_silent")
    snapshot = stack.snapshot(incidentId=silence["incidentId"])
    assert snapshot["takenBy"] == "supervisor"
    assert snapshot["stuckAt"] == agent.place("# backtracks", "<module>")
    assert server.ask("ACL", "LOG") == []
