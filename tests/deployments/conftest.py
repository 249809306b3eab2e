from contextlib import ExitStack

import pytest

from deployments.certificates import Certificates
from support.stack import Stack


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def closing():
    """Enters a context for the rest of the test."""
    with ExitStack() as contexts:
        yield contexts.enter_context


@pytest.fixture
def stack_on(tmp_path, shared_broker, namespace, closing):
    """The product on anything that has a `url`, and a `client()` for the test to look through."""
    return lambda redis, namespace=namespace: closing(
        Stack(tmp_path / namespace, redis, shared_broker, namespace)
    )
