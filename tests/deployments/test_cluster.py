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
from deployments.topologies import PASSWORD, Cluster, documented_users, installed, url_of
from support.waiting import wait_for


def test_one_daemon_serves_namespaces_on_different_nodes_over_tls_with_least_rights(
    tmp_path, closing, stack_on, certificates, namespace
):
    cluster = closing(Cluster(tmp_path, tls=certificates)).start()
    seeds = cluster.nodes[:1]
    for node in cluster.nodes:
        for name, rules in documented_users("*").items():
            node.add_user(name, rules)
    url, agent_url, operator_url = (
        url_of(seeds, "+cluster", user=f"watchdog-{each}")
        for each in ("daemon", "agent", "operator")
    )
    stacks = [
        stack_on(at(url, cluster.nodes[number]), cluster.namespace_on(number, namespace))
        for number in (1, 2)
    ]
    stacks[0].start_daemon(*(f"--namespace={each.namespace}" for each in stacks))
    for stack, path in zip(stacks, ("", installed("redis-py-5.0.1")), strict=True):
        env = {"SESSION_WATCHDOG_REDIS_URL": agent_url, "PYTHONPATH": str(path)}
        free_a_hang(stack, start_agent(stack, env), "hung")
        assert listed_sessions(stack, {"SESSION_WATCHDOG_REDIS_URL": operator_url}) == ["healthy"]
    approve(stack, start_asker(stack, env), {"SESSION_WATCHDOG_REDIS_URL": operator_url})
    assert [node.ask("DBSIZE") > 0 for node in cluster.nodes] == [False, True, True]


def test_a_slot_that_moves_key_by_key_loses_nothing(tmp_path, closing, stack_on, namespace):
    cluster = closing(Cluster(tmp_path)).start()
    source, target, _ = cluster.nodes
    stack = stack_on(at(url_of([source], "+cluster"), source), cluster.namespace_on(0, namespace))
    stack.start_daemon()
    agent = start_agent(stack, {"PYTHONPATH": str(installed("redis-py-5.0.1"))})
    free_a_hang(stack, agent, "before")

    slot = cluster.slot_of(stack.namespace)
    target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    agent.tell("during")
    wait_for(lambda: "has moved the slot" in agent.log, lambda: agent.log)
    # MIGRATE fails if anyone has made the key at the target meanwhile.
    while keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1):
        source.ask("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 5000, "AUTH", PASSWORD)
    for node in (target, source):
        node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    look_through(stack, target)
    stack.alerts.wait("session_aborted", sessionId="during")
    free_a_hang(stack, agent, "after")
    verdicts = [each["sessionId"] for each in stack.alerts.of("deadlock_detected")]
    assert verdicts == ["before", "during", "after"]
    assert_both_sides_say(source.url, "redis+cluster://")


def test_a_replica_takes_over_from_the_only_node_in_the_url(tmp_path, closing, stack_on, namespace):
    cluster = closing(Cluster(tmp_path)).start()
    primary = cluster.nodes[0]
    replica = cluster.add_replica(primary)
    stack = stack_on(at(url_of([primary], "+cluster"), primary), cluster.namespace_on(0, namespace))
    stack.start_daemon()
    agent = start_agent(stack)
    free_a_hang(stack, agent, "before")
    primary.kill()
    look_through(stack, replica)
    stack.alerts.wait("history_lost")
    free_a_hang(stack, agent, "after")
    stack.watched_for(3)
    assert stack.alerts.of(sessionId="healthy") == []
