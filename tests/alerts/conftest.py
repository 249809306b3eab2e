import pytest

from support.alerts import Alerts
from support.event_log import EventLog
from support.servers import Broker, RedisServer


@pytest.fixture
async def log(shared_redis, shared_broker, namespace):
    """An event log with a leader, and no relay yet."""
    async with EventLog(shared_redis, shared_broker, namespace) as log:
        yield await log.lead()


@pytest.fixture
async def private_log(tmp_path, namespace):
    """Makes one on servers of its own. The arguments are lines of the broker's settings."""
    made = []

    async def make(*lines):
        folder = tmp_path / f"servers-{len(made)}"
        redis, broker = RedisServer(folder).start(), Broker(folder, *lines).start()
        made.append(EventLog(redis, broker, namespace))
        return await made[-1].lead()

    yield make
    for log in made:
        with log.redis, log.broker:
            await log.aclose()


@pytest.fixture
def listen():
    """Makes a plain subscriber to a log's broker."""
    made = []

    def make(log):
        made.append(Alerts(log.broker.port, log.namespace))
        return made[-1]

    yield make
    for alerts in made:
        alerts.close()
