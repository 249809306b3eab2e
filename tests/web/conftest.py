import os
from urllib.parse import quote

import pytest

from deployments.topologies import PASSWORD, documented_users
from support.dashboard import Dashboard
from support.stack import Stack


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_redis, shared_broker):
    """One daemon for a module, with a second namespace. Its tests keep to names of their own.

    It has no more rights in Redis than the docs give a daemon.
    """
    name = f"web-{os.urandom(4).hex()}"
    with Stack(tmp_path_factory.mktemp("web"), shared_redis, shared_broker, name) as stack:
        rules = documented_users(f"{name}*")["watchdog-daemon"]
        stack.client.execute_command("ACL", "SETUSER", name, *rules)
        url = shared_redis.url.replace("//", f"//{name}:{quote(PASSWORD, safe='')}@")
        namespaces = "--namespace", name, "--namespace", f"{name} /ü"
        yield Dashboard.start(stack, "--redis", url, *namespaces)


@pytest.fixture(scope="module")
def other(site):
    """The second namespace."""
    stack = site.stack
    with Stack(stack.folder / "other", stack.redis, stack.broker, f"{stack.namespace} /ü") as other:
        yield other


@pytest.fixture(scope="module")
def watchdog(site):
    return site.stack.watchdog()
