from functools import partial

import pytest

from integrations.conftest import model, outcome, staged  # noqa: F401 isort: skip

from integrations import model_server, staging
from more_frameworks import formats, suite

model_server.FORMATS.update(formats.BY_API)


@pytest.fixture(scope="session")
def stage():
    return partial(staging.stage, folder=suite.PROGRAMS, start=suite.start)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == suite.PROGRAMS.parent:
            item.add_marker(pytest.mark.timeout(2 * staging.PATIENCE))
