import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from agents_sdk import _watchdog  # noqa: E402
from support.postgres import PostgresServer  # noqa: E402
from support.servers import Broker, RedisServer  # noqa: E402
from support.stack import Stack  # noqa: E402
from support.webhook import Webhook  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Puts the cause of a failure ahead of its traceback, for logs that are cut short."""
    report = yield
    if report.failed and call.excinfo is not None:
        error = [line[:300] for line in call.excinfo.exconly().splitlines()[:12]]
        seen = [text for title, text in report.sections if title.startswith("Captured outcome")]
        report.longrepr = "\n".join([*error, *seen, "", report.longreprtext])
    return report


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SESSION_WATCHDOG_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _no_watchdog_left_open():
    """It would keep its hooks and its signal, and fail whichever test next looks at those."""
    before = set(_watchdog._open)
    yield
    left = set(_watchdog._open) - before
    for each in left:
        each.close()
    assert not left, "The test left a Watchdog open."


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    """For tests that leave the server alone. Each keeps to a namespace of its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")).start() as server:
        yield server


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")).start() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server.start()


@pytest.fixture
def postgres_url(postgres):
    """An empty schema of the test's own."""
    schema = f"test_{os.urandom(4).hex()}"
    with postgres.connect() as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{postgres.url}?options=-csearch_path%3D{schema}"


@pytest.fixture
def namespace():
    return f"test-{os.urandom(4).hex()}"


@pytest.fixture
def idle_stack(tmp_path, shared_redis, shared_broker, namespace):
    """The servers and a subscriber, with no daemon yet."""
    with Stack(tmp_path, shared_redis, shared_broker, namespace) as stack:
        yield stack


@pytest.fixture
def stack(idle_stack):
    idle_stack.start_daemon()
    return idle_stack


@pytest.fixture
def private_stack(tmp_path, namespace):
    """On servers of its own, for tests that pause, kill or reconfigure them. No daemon yet."""
    with (
        RedisServer(tmp_path / "redis").start() as redis,
        Broker(tmp_path / "broker").start() as broker,
        Stack(tmp_path, redis, broker, namespace) as stack,
    ):
        yield stack


@pytest.fixture
def bare_stack(tmp_path, namespace):
    """A Redis of its own, with no broker and no daemon yet."""
    with (
        RedisServer(tmp_path / "redis").start() as redis,
        Stack(tmp_path, redis, None, namespace) as stack,
    ):
        yield stack


@pytest.fixture
def webhook():
    """Makes one."""
    with ExitStack() as made:
        yield lambda: made.enter_context(Webhook())
