"""Checks the broker without publishing, since subscribers would take that for an alert."""

from contextlib import closing

from session_watchdog.domain import events
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.connection import connect, subscribe_to
from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.mqtt.status import PUBLISH_REFUSED, Status, decode_status


async def check_broker(address: BrokerAddress, namespace: str) -> str | None:
    """None if all is well, or else the problem and what to do about it."""
    status = Status()

    def receive(topic: str, payload: bytes) -> None:
        nonlocal status
        if topic == events.status_topic(namespace):
            status = decode_status(payload)

    try:
        with closing(await connect(address)) as connection:
            connection.on_message = receive
            await subscribe_to(connection, address, namespace)
    except BrokerError as error:
        return str(error)
    return status.summary if status.reason == PUBLISH_REFUSED else None
