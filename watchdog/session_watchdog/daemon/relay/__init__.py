"""Publishes the event log to the MQTT broker. Start at `relay.py`."""
