from deployments.checks import (
    approve,
    assert_both_sides_say,
    at,
    free_a_hang,
    listed_sessions,
    look_through,
    start_agent,
    start_asker,
)
from deployments.topologies import (
    PASSWORD,
    SENTINEL_PASSWORD,
    Monitored,
    documented_users,
    installed,
    url_of,
)
from support.waiting import wait_for


def assert_carries_on_at_the_replica(stack, agent, servers):
    look_through(stack, servers.replica)
    stack.alerts.wait("history_lost")
    free_a_hang(stack, agent, "after")
    stack.watched_for(3)
    assert stack.alerts.of(sessionId="healthy") == []
    assert listed_sessions(stack) == ["healthy"]


def test_both_sides_leave_an_old_primary_that_still_takes_writes(tmp_path, closing, stack_on):
    servers = closing(Monitored(tmp_path)).start()
    stack = stack_on(servers)
    stack.start_daemon()
    agent = start_agent(stack)
    free_a_hang(stack, agent, "before")
    # Sentinel would demote it after some seconds. Now it cannot, so only Sentinel's word moves us.
    servers.primary.add_user("default", ["-slaveof", "-replicaof"])
    asker = start_asker(stack)
    servers.fail_over_by_hand()
    look_through(stack, servers.replica)
    stack.alerts.wait("history_lost")
    # A process that leaves before its keeper has moved may be reported silent.
    # See tests/faults/README.md.
    holder = stack.keys("holder", stack.alerts.wait("input_needed")["runId"].partition("-")[0])
    beaten = stack.client.hget(holder, "number")
    wait_for(lambda: stack.client.hget(holder, "number") != beaten, "a beat at the replica")
    approve(stack, asker)
    assert_carries_on_at_the_replica(stack, agent, servers)
    assert servers.primary.ask("ROLE")[0] == b"master"


def test_a_dead_primary_is_replaced_over_tls_with_least_rights_and_the_oldest_redis_py(
    tmp_path, closing, stack_on, certificates, namespace
):
    servers = closing(Monitored(tmp_path, tls=certificates)).start()
    for name, rules in documented_users(namespace).items():
        servers.primary.add_user(name, rules)
        servers.replica.add_user(name, rules)
    least = "on", f">{SENTINEL_PASSWORD}", "+sentinel|get-master-addr-by-name"
    servers.sentinels[0].add_user("asker", least)
    stack = stack_on(at(servers.url_as("watchdog-daemon"), servers))
    stack.start_daemon()
    env = {
        "SESSION_WATCHDOG_REDIS_URL": servers.url_as("watchdog-agent"),
        "PYTHONPATH": str(installed("redis-py-5.0.1")),
    }
    agent = start_agent(stack, env)
    free_a_hang(stack, agent, "before")
    servers.primary.kill()
    assert_carries_on_at_the_replica(stack, agent, servers)


def test_sentinels_that_hang_or_die_stop_nothing_while_the_primary_lives(
    tmp_path, closing, stack_on
):
    servers = closing(Monitored(tmp_path, sentinels=3)).start()
    dead, hung, last = servers.sentinels
    dead.kill()
    hung.pause()
    stack = stack_on(servers)
    stack.start_daemon()
    agent = start_agent(stack)
    last.pause()
    servers.primary.ask("CLIENT", "KILL", "TYPE", "normal")
    free_a_hang(stack, agent, "unguided")
    stack.watched_for(3)
    assert stack.alerts.of(sessionId="healthy") == []


def test_a_wrong_sentinel_url_is_explained_with_its_mend(tmp_path, closing):
    servers = closing(Monitored(tmp_path)).start()
    assert_both_sides_say(servers.url.replace("/main", "/other"), "Correct the name")
    assert_both_sides_say(servers.url.partition("?")[0], "sentinel_password=")
    servers.sentinels[0].add_user("default", [f">{PASSWORD}"])
    assert_both_sides_say(url_of(servers.sentinels), "use a redis+sentinel:// URL")
