import pytest

from support.world import World


@pytest.fixture
def world(shared_redis, namespace, tmp_path):
    with shared_redis.client() as client, World(client, namespace, tmp_path / "snapshots") as world:
        yield world
