from sdk.conftest import make_watchdog, operator, wd  # noqa: F401
