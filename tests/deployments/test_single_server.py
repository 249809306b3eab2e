import asyncio
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
import redis

from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from deployments.checks import assert_both_sides_say, at, prove
from deployments.topologies import PASSWORD, Node, installed
from faults.proxy import Proxy
from session_watchdog.store.client import REDIS_ERRORS, close_client, make_client
from support.servers import free_port
from support.waiting import until


def test_a_hang_is_freed_over_a_unix_socket_in_another_database(tmp_path, closing, stack_on):
    # A socket's path may be about 100 bytes long, which the test's own folder can exceed.
    path = Path(closing(tempfile.TemporaryDirectory())) / "redis@1.sock"
    server = closing(Node(tmp_path, "--unixsocket", path).start())
    stack = stack_on(at(f"unix://:{quote(PASSWORD, safe='')}@{path}?db=3", server))
    stack.client = closing(redis.Redis("127.0.0.1", server.port, 3, PASSWORD))
    prove(stack)
    assert server.ask("DBSIZE") == 0


def test_a_hang_is_freed_over_tls_with_a_client_certificate(
    tmp_path, closing, stack_on, certificates
):
    said = prove(stack_on(closing(Node(tmp_path, tls=certificates).start())))
    assert said["redis"] == redis.__version__


def test_a_hang_is_freed_with_the_oldest_redis_py(tmp_path, closing, stack_on, certificates):
    oldest = {"PYTHONPATH": str(installed("redis-py-5.0.1"))}
    stack = stack_on(closing(Node(tmp_path, tls=certificates).start()))
    assert prove(stack, oldest, oldest)["redis"] == "5.0.1"


def test_an_applications_own_options_change_nothing(shared_redis, stack_on):
    options = "decode_responses=True&protocol=3&socket_timeout=0.000001&retry_on_timeout=True"
    prove(stack_on(at(f"{shared_redis.url}?{options}", shared_redis)))


def test_the_daemons_client_does_not_repeat_a_command_whose_reply_is_lost(shared_redis, namespace):
    async def count(port):
        client = make_client(RedisAddress.parse(f"redis://127.0.0.1:{port}?retry_on_timeout=1"))
        with pytest.raises(REDIS_ERRORS):
            await client.incr(Keys(namespace).meta)
        await close_client(client)

    with Proxy(shared_redis.port) as link, shared_redis.client() as client:
        link.lose_reply_to = b"INCR"
        asyncio.run(count(link.port))
        assert client.get(Keys(namespace).meta) == b"1"


@pytest.mark.parametrize("turns", range(8))
async def test_a_cancellation_is_never_swallowed_by_a_command(turns, shared_redis):
    async def ask_for_ever():
        while True:
            await client.ping()

    client = make_client(RedisAddress.parse(shared_redis.url))
    await client.ping()
    task = asyncio.create_task(ask_for_ever())
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await until(task.cancelled, "the cancellation")
    await close_client(client)


def test_a_server_that_cannot_be_used_is_explained_with_its_mend(tmp_path, closing):
    server = closing(Node(tmp_path).start())
    place = f"127.0.0.1:{server.port}"
    server.add_user("nobody", ["on", ">s3cr3t"])
    assert_both_sides_say(f"redis://127.0.0.1:{free_port()}", "serve --embedded")
    assert_both_sides_say(f"redis://{place}", "Correct the user and password")
    assert_both_sides_say(f"redis://:not-s3cr3t@{place}", "Correct the user and password")
    assert_both_sides_say(f"redis://nobody:s3cr3t@{place}", "Give its user the rights")
    assert_both_sides_say(f"{server.url}/99", "Name a database")
    assert_both_sides_say(server.url.replace("redis", "redis+cluster"), "For a single server")
    server.ask("REPLICAOF", "127.0.0.1", free_port())
    assert_both_sides_say(server.url, "Name the primary")


def test_a_server_that_cannot_prove_who_it_is_is_refused(tmp_path, closing, certificates):
    url = closing(Node(tmp_path, tls=certificates).start()).url
    assert_both_sides_say(url.partition("?")[0], "Name its CA")
    assert_both_sides_say(url.replace("127.0.0.1", "localhost"), "a host name that its certificate")
    assert_both_sides_say(url.partition("?")[0].replace("rediss", "redis"), "only if it uses TLS")
