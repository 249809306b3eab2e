"""What the relay and the subscriber share: the broker's address, a connection, and the status."""
