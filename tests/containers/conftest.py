import ctypes
import os

import pytest

from containers.runtime import INPUTS, Containers, Images, output_of

_CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="package", autouse=True)
def _private_network():
    """Nothing but loopback, so the real ports can be used and nothing can leave the machine."""
    assert (INPUTS / "base.tar").exists(), "Run these with `make test-containers`."
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        output_of("ip", "link", "set", "lo", "up")
        yield
        assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


@pytest.fixture(scope="package")
def images(tmp_path_factory):
    images = Images(tmp_path_factory.mktemp("images"))
    try:
        images.build()
        yield images
    finally:
        images.remove()


@pytest.fixture
def containers(tmp_path, images):
    with Containers(tmp_path, images) as containers:
        yield containers


def pytest_collection_modifyitems(items):
    """Whichever comes first waits for the image's build."""
    for item in items:
        if "images" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(900))
