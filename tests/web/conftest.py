import os

import pytest

from support.dashboard import Dashboard
from support.stack import Stack


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_redis, shared_broker):
    """One daemon for a module, with a second namespace. Its tests keep to names of their own."""
    name = f"web-{os.urandom(4).hex()}"
    with Stack(tmp_path_factory.mktemp("web"), shared_redis, shared_broker, name) as stack:
        yield Dashboard.start(stack, "--namespace", name, "--namespace", f"{name} /ü")


@pytest.fixture(scope="module")
def other(site):
    """The second namespace."""
    stack = site.stack
    with Stack(stack.folder / "other", stack.redis, stack.broker, f"{stack.namespace} /ü") as other:
        yield other


@pytest.fixture(scope="module")
def watchdog(site):
    return site.stack.watchdog()
