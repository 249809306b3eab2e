"""A plain MQTT subscriber, which sees alerts as any user's would."""

import json
import threading

import paho.mqtt.client as mqtt

from session_watchdog.domain.events import level
from support.waiting import PATIENCE, until, wait_for


class Alerts:
    def __init__(self, port, namespace, login=None):
        self.events = []
        self.topics = []
        self.statuses = []
        subscribed = threading.Event()
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe(f"watchdog/{level(namespace)}/#", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = self._receive
        client.reconnect_delay_set(0.05, 0.05)
        if login:
            client.username_pw_set(*login)
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert subscribed.wait(PATIENCE)

    def _receive(self, _client, _data, message):
        document = json.loads(message.payload)
        if message.topic.count("/") == 2:
            self.statuses.append(document)
        else:
            self.topics.append(message.topic)
            self.events.append(document)

    @property
    def state(self):
        return self.statuses[-1]["state"] if self.statuses else None

    def of(self, type=None, **fields):
        wanted = {"type": type, **fields} if type else fields
        return [e for e in list(self.events) if all(e.get(k) == v for k, v in wanted.items())]

    def types(self, **fields):
        """The life cycle, without the snapshot's events, which may come at any point."""
        return [e["type"] for e in self.of(**fields) if not e["type"].startswith("snapshot_")]

    def wait(self, type, timeout=PATIENCE, **fields):
        return wait_for(lambda: self.of(type, **fields), self._missing(type, fields), timeout)[0]

    async def until(self, type, timeout=PATIENCE, **fields):
        return (await until(lambda: self.of(type, **fields), self._missing(type, fields), timeout))[
            0
        ]

    def _missing(self, type, fields):
        def describe():
            seen = [(e["type"], e["sessionId"], e["reason"]) for e in self.events[-20:]]
            return f"{type} {fields}; the last events were {seen}"

        return describe

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()
