"""`subscribe()`: reads alerts from the broker, and fills gaps from the event log in Redis."""
