"""One daemon on a Redis Cluster of three nodes: with one namespace, and with one on each node."""

import itertools
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from agents_sdk.wire import NAMESPACE_VARIABLE, REDIS_URL_VARIABLE
from agents_sdk.wire.keys import Keys
from benchmarks.measures.lateness import probe
from benchmarks.measures.scale import keep_beating
from benchmarks.options import LIMIT_SECONDS
from benchmarks.processes import BenchError, Child, CpuMeter, free_ports, program, wait_for
from benchmarks.stack import running_stack

NODES = 3


def measure(options):
    return {"one": _with_namespaces(1, options), "three": _with_namespaces(NODES, options)}


def _with_namespaces(count, options):
    holders, each = options.pick((200, 500), (5, 20))
    with ExitStack() as exits:
        nodes = _start_cluster(exits)
        url = "redis+cluster://" + ",".join(node.address for node in nodes)
        used = nodes[:count]
        names = [word for node in used for word in ("--namespace", node.namespace)]
        stack = exits.enter_context(running_stack("--redis", url, *names))
        for node in used:
            # A simulated holder follows no redirection, so it is given its own node.
            stack.env |= node.settings(f"redis://{node.address}")
            fleet = stack.start(keep_beating, holders=holders, each=each, ramp=options.pick(10, 1))
        wait_for(lambda: all(node.sessions() == holders * each for node in used), "fleets", fleet)

        meter = CpuMeter(daemon=stack.daemon.pid, **{node.namespace: node.pid for node in nodes})
        time.sleep(options.pick(2 * LIMIT_SECONDS, 1))
        cores, lateness = meter.cores(), []
        redis_bytes = [node.client.info("memory")["used_memory"] for node in nodes]
        for node in used:
            stack.env |= node.settings(url)
            lateness.append(probe(stack, options.pick(200, 5))["subscriber"])
            stack.arrivals("deadlock_detected", "probe").clear()
        is_whole = all(node.sessions() >= holders * each for node in used)
        if stack.arrivals("deadlock_detected", "fleet") or not is_whole:
            raise BenchError("Some healthy sessions on the Cluster got a verdict, or were lost.")
        return {
            "sessions": count * holders * each,
            "daemon_cores": cores.pop("daemon"),
            "node_cores": list(cores.values()),
            "node_bytes": redis_bytes,
            "lateness": lateness,
        }


def _start_cluster(exits):
    folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
    ports = free_ports(2 * NODES)
    nodes = [_Node(exits, folder, n, ports[n], ports[NODES + n]) for n in range(NODES)]
    for node, other in itertools.combinations(nodes, 2):
        node.ask("MEET", "127.0.0.1", other.port, other.bus_port)
    wait_for(lambda: all(b"cluster_state:ok" in node.ask("INFO") for node in nodes), "the Cluster")
    return nodes


class _Node:
    """A primary with an equal share of the slots, and a namespace that lands on it."""

    def __init__(self, exits, folder, number, port, bus_port):
        self.port, self.bus_port, self.address = port, bus_port, f"127.0.0.1:{port}"
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        command += ["--dir", folder, "--cluster-config-file", f"{number}.conf"]
        command += ["--cluster-enabled", "yes", "--cluster-port", bus_port]
        server = exits.enter_context(Child(f"node-{number}", command, folder))
        self.pid = server.pid
        self.client = exits.enter_context(redis.Redis("127.0.0.1", port, protocol=2))
        wait_for(self._answers, "a node of the Cluster to answer", server)
        first, end = (REDIS_CLUSTER_HASH_SLOTS * n // NODES for n in (number, number + 1))
        self.ask("SET-CONFIG-EPOCH", number + 1)
        self.ask("ADDSLOTSRANGE", first, end - 1)
        names = (f"bench-{n}" for n in itertools.count())
        self.namespace = next(n for n in names if first <= key_slot(Keys(n).meta.encode()) < end)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def ask(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    def sessions(self):
        return self.client.zcard(Keys(self.namespace)("sessions"))

    def settings(self, url):
        return {REDIS_URL_VARIABLE: url, NAMESPACE_VARIABLE: self.namespace}
