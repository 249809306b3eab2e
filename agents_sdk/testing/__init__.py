"""Test that your code survives an abort, with no Redis, broker or daemon.

pytest loads this only if asked to: put `pytest_plugins = ["agents_sdk.testing"]` in conftest.py.
"""

from collections.abc import Iterator

import pytest

from agents_sdk.testing._local_watchdog import LocalWatchdog, standing_in

__all__ = ["LocalWatchdog", "watchdog"]


@pytest.fixture
def watchdog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LocalWatchdog]:
    """A Watchdog with no servers. For one test, it also stands in for those of all others."""

    with standing_in(tmp_path_factory.mktemp("watchdog")) as local:
        yield local
