"""What `/metrics` and `/healthz` serve. Importing this imports prometheus_client."""

from session_watchdog.daemon.metrics.monitor import CONTENT_TYPE, Monitor

__all__ = ["CONTENT_TYPE", "Monitor"]
