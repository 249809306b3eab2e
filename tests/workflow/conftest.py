import pytest

from sdk.conftest import make_watchdog, operator  # noqa: F401


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/state/checkpoints.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def wd(make_watchdog, sqlite_url):  # noqa: F811
    return make_watchdog(service="shop", abort_grace=20, checkpoints=sqlite_url)


@pytest.fixture
def on_each(make_watchdog, url):  # noqa: F811
    """A watchdog on each kind of store."""
    return make_watchdog(service="shop", checkpoints=url)
