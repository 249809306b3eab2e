"""From cancelling a Temporal workflow to its activity seeing the cancellation."""

import asyncio
import socket
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks import figures
from benchmarks.options import LIMIT_SECONDS
from benchmarks.processes import PATIENCE_SECONDS, Child, free_ports, program, wait_for

# A cancellation comes with the reply to a heartbeat, and a worker sends one in this share of the
# timeout, however often the activity asks.
_THROTTLE_SHARE = 0.8
EAGER_THROTTLE_SECONDS = 1


def measure(options):
    port, http_port, metrics_port = free_ports(3)
    command = [
        *(program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1"),
        *("--port", port, "--http-port", http_port, "--metrics-port", metrics_port),
        *("--disable-config-file", "--disable-config-env"),
        *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
    ]
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        Child("temporal", command, Path(folder), {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}) as child,
    ):
        wait_for(lambda: _is_listening(port), "Temporal to start", child)
        both = _both_ways(port, options.pick(40, 4), options.pick(LIMIT_SECONDS, 3))
        return asyncio.run(asyncio.wait_for(both, PATIENCE_SECONDS))


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@workflow.defn
class Job:
    @workflow.run
    async def run(self, timeout):
        await workflow.execute_activity(
            "work",
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=timeout),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )


async def _both_ways(port, count, timeout):
    client = await Client.connect(f"127.0.0.1:{port}")
    about = await client.workflow_service.get_system_info(GetSystemInfoRequest())
    usual, eager = await asyncio.gather(
        _cancel_each(client, "usual", count, timeout, timeout * _THROTTLE_SHARE),
        _cancel_each(client, "eager", count, timeout, EAGER_THROTTLE_SECONDS),
    )
    return usual | {"version": about.server_version, "eager": eager}


async def _cancel_each(client, queue, count, timeout, throttle):
    ids = [f"{queue}-{number}" for number in range(count)]
    started = {id: asyncio.Event() for id in ids}
    seen = {id: asyncio.get_running_loop().create_future() for id in ids}

    @activity.defn
    async def work():
        id = activity.info().workflow_id
        started[id].set()
        try:
            while True:
                activity.heartbeat()
                await asyncio.sleep(0.1)
        except asyncio.CancelledError:
            seen[id].set_result(time.monotonic())
            raise

    async def cancel(number, id):
        await asyncio.sleep(number * 0.1)
        handle = await client.start_workflow(Job.run, timeout, id=id, task_queue=queue)
        await started[id].wait()
        # Evenly over the time between two heartbeats.
        await asyncio.sleep(throttle * (number + 0.5) / count)
        asked = time.monotonic()
        await handle.cancel()
        return await seen[id] - asked

    async with Worker(
        client,
        task_queue=queue,
        workflows=[Job],
        activities=[work],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_heartbeat_throttle_interval=timedelta(seconds=throttle),
    ):
        return figures.summary(await asyncio.gather(*map(cancel, range(count), ids)))
