"""A private Redis and broker on loopback, which live as long as the process that started them."""

from session_watchdog.embedded.child import EmbeddedError
from session_watchdog.embedded.servers import (
    PrivateServers,
    private_servers,
    wanted_broker,
    wanted_redis,
)

__all__ = ["EmbeddedError", "PrivateServers", "private_servers", "wanted_broker", "wanted_redis"]
