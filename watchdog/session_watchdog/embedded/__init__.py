"""A private Redis and broker on loopback, which live as long as the process that started them."""

from session_watchdog.embedded.child import EmbeddedError
from session_watchdog.embedded.servers import PrivateServers, port_of, private_servers

__all__ = ["EmbeddedError", "PrivateServers", "port_of", "private_servers"]
