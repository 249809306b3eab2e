import fcntl
import json
import os

import pytest

pytest.register_assert_rewrite("integrations.staging")

from integrations import staging  # noqa: E402
from integrations.model_server import running  # noqa: E402
from support.stack import Stack  # noqa: E402


@pytest.fixture(scope="session")
def model():
    with running() as server:
        yield server


@pytest.fixture(scope="session")
def stage():
    return staging.stage


@pytest.fixture(scope="session")
def staged(tmp_path_factory, shared_redis, shared_broker, model, stage):
    """`staged(program)` runs all of a program's sessions, once for all of pytest's workers."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder

    def run(program):
        own, namespace = (
            tmp_path_factory.mktemp(program.replace("+", "-")),
            f"test-{os.urandom(4).hex()}",
        )
        with Stack(own, shared_redis, shared_broker, namespace) as stack:
            stack.start_daemon()
            return stage(stack, model, program)

    def staged(program):
        path = folder / f"staged-{program}.json"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                try:
                    path.write_text(json.dumps(run(program)))
                except AssertionError as error:
                    path.write_text(json.dumps({"failure": str(error)}))
        results = json.loads(path.read_text())
        assert "failure" not in results, results["failure"]
        return results

    return staged


@pytest.fixture
def outcome(staged, request):
    def outcome(program, *names):
        id = ".".join([program.partition("+")[0], *names])
        found = staging.Outcome(**staged(program)["outcomes"][id])
        request.node.add_report_section("call", "outcome", found.summary())
        return found

    return outcome


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == staging.PROGRAMS.parent:
            item.add_marker(pytest.mark.timeout(2 * staging.PATIENCE))
