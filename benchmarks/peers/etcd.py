"""etcd's leases, through its gRPC API. A session is a lease with one key."""

import asyncio
import os
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import psutil
from aetcd import rpc

from benchmarks import figures
from benchmarks.measures import burst, cost
from benchmarks.measures.lateness import STALLS_A_SECOND
from benchmarks.options import LIMIT_SECONDS
from benchmarks.peers.grpc_stream import exchange
from benchmarks.processes import BenchError, Child, CpuMeter, free_ports, program, wait_for

# What etcd's own client does.
RENEWALS_A_TTL = 3
_TTL_SECONDS_MIN = 2
_OPERATIONS_A_TRANSACTION = 128
_GRANTS_IN_FLIGHT = 200
_RENEWALS_MIN = 30_000
_SMALL_BULK = 1_000
_DIRECT = [("grpc.enable_http_proxy", 0)]


def measure_lateness(options):
    count, deadlines = options.pick(1000, 20), {}
    with _running() as etcd:
        began = time.monotonic()
        for id, offset in enumerate(figures.offsets(count, STALLS_A_SECOND), start=1):
            time.sleep(max(began + offset - time.monotonic(), 0))
            etcd.leases.LeaseGrant(rpc.LeaseGrantRequest(ID=id, TTL=_TTL_SECONDS_MIN))
            # Its clock started before the reply, so this errs in etcd's favour.
            deadlines[id] = time.monotonic() + _TTL_SECONDS_MIN
            etcd.attach_keys([id])
        return etcd.about | figures.summary(
            at - deadlines[id] for id, at in etcd.wait_for_expiries(count).items()
        )


def measure_burst(options):
    ids, ttl = range(1, burst.size(options) + 1), options.pick(10, 3)
    with _running() as etcd:
        etcd.open(ids, ttl)
        first_renewed = time.monotonic()
        etcd.renew(ids)
        last_renewed = time.monotonic()
        last_seen = max(etcd.wait_for_expiries(len(ids)).values())
        return etcd.about | {
            "leases": len(ids),
            "last_verdict": last_seen - (last_renewed + ttl),
            "spread_of_deadlines": last_renewed - first_renewed,
        }


def measure_cost(options):
    """At each size, since a renewal may cost etcd more the more leases it holds."""
    sizes = [_cost_at(count, options) for count in cost.sizes(options)]
    return sizes[-1] | {"sizes": sizes}


def _cost_at(count, options):
    """Prices a renewal, and multiplies by the renewals that so many leases need each second.

    They come in small bulks and then all at once, and etcd is charged the lower price.
    """
    ids = range(1, count + 1)
    with _running() as etcd:
        empty = etcd.private_bytes()
        etcd.open(ids, ttl=3600)
        at_rest = etcd.private_bytes()
        bulks = sorted({min(_SMALL_BULK, count), count})
        by_bulk = {bulk: _price(etcd, ids, bulk) for bulk in bulks}
        renewal = min(by_bulk.values())
        return etcd.about | {
            "leases": len(ids),
            "renewal": renewal,
            "renewal_by_bulk": list(by_bulk.items()),
            "cores": renewal * len(ids) * RENEWALS_A_TTL / LIMIT_SECONDS,
            "bytes_a_lease": (min(at_rest, etcd.private_bytes()) - empty) / len(ids),
        }


def _price(etcd, ids, bulk):
    meter, rounds = CpuMeter(etcd=etcd.pid), max(1, _RENEWALS_MIN // len(ids))
    for _ in range(rounds):
        for start in range(0, len(ids), bulk):
            etcd.renew(ids[start : start + bulk])
    return meter.seconds()["etcd"] / len(ids) / rounds


@contextmanager
def _running():
    # With its data in memory, etcd does not wait for a disk that Redis never touches.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    client, peer = (f"127.0.0.1:{port}" for port in free_ports(2))
    with tempfile.TemporaryDirectory(prefix="bench-", dir=memory) as folder:
        command = [
            program("etcd"),
            f"--data-dir={folder}/data",
            f"--listen-client-urls=http://{client}",
            f"--advertise-client-urls=http://{client}",
            f"--listen-peer-urls=http://{peer}",
            f"--initial-advertise-peer-urls=http://{peer}",
            f"--initial-cluster=default=http://{peer}",
            "--logger=zap",
            "--log-level=error",
        ]
        with (
            Child("etcd", command, Path(folder)) as server,
            grpc.insecure_channel(client, _DIRECT) as channel,
        ):
            yield _Etcd(server, client, channel)


class _Etcd:
    def __init__(self, server, address, channel):
        self._server, self._address, self._channel = server, address, channel
        self.pid = server.pid
        self.leases, self._keys = rpc.LeaseStub(channel), rpc.KVStub(channel)
        self.about = {"version": wait_for(self._version, "etcd to elect itself", server)}
        self._expired = {}
        deletions = rpc.WatchCreateRequest(key=b"s/", range_end=b"s0", filters=["NOPUT"])
        watch = rpc.WatchStub(channel).Watch(iter([rpc.WatchRequest(create_request=deletions)]))
        next(watch)
        threading.Thread(target=self._watch, args=[watch], daemon=True).start()

    def _version(self):
        with suppress(grpc.RpcError):
            status = rpc.MaintenanceStub(self._channel).Status(rpc.StatusRequest(), timeout=1)
            return status.leader and status.version

    def _watch(self, replies):
        with suppress(grpc.RpcError):
            for reply in replies:
                now = time.monotonic()
                self._expired.update((int(each.kv.key[2:]), now) for each in reply.events)

    def wait_for_expiries(self, count):
        wait_for(lambda: len(self._expired) == count, "the leases to expire", self._server)
        return self._expired

    def open(self, ids, ttl):
        async def grant_all():
            async with grpc.aio.insecure_channel(self._address, _DIRECT) as channel:
                leases, left = rpc.LeaseStub(channel), iter(ids)

                async def grant():
                    for id in left:
                        await leases.LeaseGrant(rpc.LeaseGrantRequest(ID=id, TTL=ttl))

                await asyncio.gather(*(grant() for _ in range(_GRANTS_IN_FLIGHT)))

        asyncio.run(grant_all())
        for start in range(0, len(ids), _OPERATIONS_A_TRANSACTION):
            self.attach_keys(ids[start : start + _OPERATIONS_A_TRANSACTION])

    def attach_keys(self, ids):
        puts = (rpc.PutRequest(key=b"s/%014d" % id, lease=id) for id in ids)
        self._keys.Txn(rpc.TxnRequest(success=[rpc.RequestOp(request_put=put) for put in puts]))

    def renew(self, ids):
        requests = [rpc.LeaseKeepAliveRequest(ID=id).SerializeToString() for id in ids]
        replies = exchange(self._address, "/etcdserverpb.Lease/LeaseKeepAlive", requests)
        if any(rpc.LeaseKeepAliveResponse.FromString(each).TTL <= 0 for each in replies):
            raise BenchError("A lease expired before it was renewed. Use a quieter machine.")

    def private_bytes(self):
        """Leaves out its database, which is mapped from a file."""
        memory = psutil.Process(self.pid).memory_info()
        return memory.rss - getattr(memory, "shared", 0)
