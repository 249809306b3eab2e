"""Redis as people deploy it: with a password, over TLS, under Sentinel, as a Cluster."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import redis
from redis.crc import key_slot

from agents_sdk.wire.keys import Keys
from support.servers import RedisServer, free_port
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PASSWORD = "s3cr3t/p@ss:#?"
SENTINEL_PASSWORD = "0ther&s3cr3t"


def installed(*parts):
    path = ROOT.joinpath(".tools", *parts)
    assert path.exists(), f"{path} is not installed. Run the tests with `make test`."
    return path


def documented_users(namespace):
    """The ACL rules of docs/guides/connect.md, for this namespace and with our password."""
    page = (ROOT / "docs/guides/connect.md").read_text()
    page = page.replace("{default}", f"{{{namespace}}}").replace(">CHANGE-ME", f">{PASSWORD}")
    found = re.findall(r"^redis-cli ACL SETUSER (\S+) (.*)", page.replace("\\\n", ""), re.MULTILINE)
    return {name: rules.replace("'", "").split() for name, rules in found}


class Node(RedisServer):
    """A server that wants a password, and TLS with a client certificate if it is given any."""

    def __init__(self, folder, *options, tls=None, password=PASSWORD, **more):
        super().__init__(folder, *options, **more)
        self.tls, self.password = tls, password

    def command(self):
        command = [*super().command(), "--requirepass", self.password, "--masterauth", PASSWORD]
        command += ["--repl-diskless-sync-delay", 0]
        if tls := self.tls:
            command += ["--port", 0, "--tls-port", self.port, "--tls-ca-cert-file", tls.ca]
            command += ["--tls-cert-file", tls.certificate, "--tls-key-file", tls.key]
            command += ["--tls-replication", "yes", "--tls-cluster", "yes"]
        return command

    @property
    def url(self):
        return url_of([self])

    def client(self):
        tls = {"ssl": True, **self.tls.client_options} if self.tls else {}
        return redis.Redis("127.0.0.1", self.port, password=self.password, protocol=2, **tls)

    def ask(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    def add_user(self, name, rules):
        self.ask("ACL", "SETUSER", name, *rules)

    def wait_for_its_primary(self):
        wait_for(lambda: "sync: Finished with success" in self.log, lambda: self.log)


def url_of(nodes, form="", path="", query="", user=""):
    tls = nodes[0].tls
    hosts = ",".join(f"127.0.0.1:{each.port}" for each in nodes)
    query = "&".join(filter(None, [query, tls and tls.query]))
    login = f"{user}:{quote(PASSWORD, safe='')}"
    return f"{'rediss' if tls else 'redis'}{form}://{login}@{hosts}{path}?{query}".rstrip("?")


class Sentinel(Node):
    def __init__(self, folder, primary, quorum):
        super().__init__(folder, tls=primary.tls, password=SENTINEL_PASSWORD)
        (folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {primary.port} {quorum}\n"
            f'sentinel auth-pass main "{PASSWORD}"\n'
            "sentinel down-after-milliseconds main 2000\n"
            "sentinel failover-timeout main 5000\n"
        )

    def command(self):
        binary, *options = super().command()
        return [binary, self.folder / "sentinel.conf", "--sentinel", *options]

    def is_ready(self):
        return "+monitor" in self.log

    def knows_a_replica(self):
        return any(b"slave" in each for each in self.ask("SENTINEL", "REPLICAS", "main"))

    def primary_port(self):
        return int(self.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1])


class Monitored(ExitStack):
    """A primary, a replica and some Sentinels."""

    def __init__(self, folder, sentinels=1, tls=None):
        super().__init__()
        self.folder, self.count, self.tls = folder, sentinels, tls

    def start(self):
        self.primary = self.enter_context(Node(self.folder / "primary", tls=self.tls).start())
        follows = "--replicaof", "127.0.0.1", self.primary.port
        self.replica = self.enter_context(
            Node(self.folder / "replica", *follows, tls=self.tls).start()
        )
        self.replica.wait_for_its_primary()
        self.sentinels = [
            self.enter_context(Sentinel(self.folder / f"sentinel-{n}", self.primary, 1).start())
            for n in range(self.count)
        ]
        wait_for(lambda: all(each.knows_a_replica() for each in self.sentinels), "the replica")
        return self

    @property
    def url(self):
        return self.url_as("", sentinel_user="")

    def url_as(self, user, sentinel_user="asker"):
        query = f"sentinel_username={sentinel_user}&sentinel_password={quote(SENTINEL_PASSWORD)}"
        return url_of(self.sentinels, "+sentinel", "/main", query, user)

    def client(self):
        return self.primary.client()

    def fail_over_by_hand(self):
        def is_accepted():
            with suppress(redis.ResponseError):  # It has yet to hear from the replica.
                return self.sentinels[0].ask("SENTINEL", "FAILOVER", "main")

        wait_for(is_accepted, lambda: self.sentinels[0].log)


class Cluster(ExitStack):
    """Three primaries, with a third of the slots each."""

    def __init__(self, folder, tls=None):
        super().__init__()
        self.folder, self.tls, self.nodes = folder, tls, []

    def start(self):
        for number in range(3):
            node = self._add_node()
            slots = number * 16384 // 3, (number + 1) * 16384 // 3 - 1
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            node.ask("CLUSTER", "ADDSLOTSRANGE", *slots)
        self._meet()
        return self

    def _add_node(self):
        bus_port = free_port()
        options = "--cluster-enabled", "yes", "--cluster-port", bus_port
        options += "--cluster-node-timeout", 2000
        node = Node(self.folder / f"node-{len(self.nodes)}", *options, tls=self.tls)
        self.nodes.append(self.enter_context(node.start()))
        node.bus_port, node.id = bus_port, node.ask("CLUSTER", "MYID")
        return node

    def _meet(self):
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                node.ask("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        for node in self.nodes:
            wait_for(lambda n=node: b"cluster_state:ok" in n.ask("CLUSTER", "INFO"), "the Cluster")

    def add_replica(self, primary):
        replica = self._add_node()
        self._meet()
        replica.ask("CLUSTER", "REPLICATE", primary.id)
        replica.wait_for_its_primary()
        for node in self.nodes:
            wait_for(lambda n=node: n.ask("CLUSTER", "REPLICAS", primary.id), "the replica")
        return replica

    @staticmethod
    def slot_of(namespace):
        return key_slot(Keys(namespace).meta.encode())

    def namespace_on(self, number, stem):
        names = (f"{stem}-{each}" for each in range(100_000))
        return next(name for name in names if self.slot_of(name) // 100 == 25 + 55 * number)
