"""`notify` as a process of its own, with its state in a file."""

import asyncio
import signal

import structlog

from session_watchdog.config.settings import Settings
from session_watchdog.mqtt.status import Status, without_redis
from session_watchdog.notify.forwarder import Forwarder, Plan
from session_watchdog.notify.state import State
from session_watchdog.notify.state_file import StateFile
from session_watchdog.subscriber.subscription import Subscription
from session_watchdog.util.tasks import cancel_all

log = structlog.get_logger()


class Standalone:
    def __init__(self, settings: Settings, file: StateFile) -> None:
        self._settings = settings
        self._file = file
        self.state_name = str(file.path)

    async def run(self, plan: Plan) -> None:
        """Until SIGTERM or SIGINT. Raises `StateError`."""
        state = self._file.load(self._settings.namespace)
        forwarder = Forwarder(plan, state, plan.by_key(state.salt), self)
        self._file.save(state.encode())
        stopping = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with asyncio.TaskGroup() as group:
            task = group.create_task(forwarder.run())
            await stopping.wait()
            await forwarder.finish()
            await cancel_all([task])
        log.info("stopped", unsent_targets=sum(bool(o.unsent) for o in state.outboxes.values()))

    def subscribe(self) -> Subscription:
        settings = self._settings
        return Subscription(settings.mqtt, settings.redis, settings.namespace, None)

    def status(self, subscription: Subscription | None) -> Status | None:
        if subscription is None and self._settings.mqtt is None:
            return Status(*without_redis(f"There is no connection to {self._settings.redis}."))
        return subscription.status if subscription else None

    async def save(self, state: State) -> None:
        await asyncio.to_thread(self._file.save, state.encode())

    async def before_reading(self) -> None:
        """Nothing else in this process has to go first."""

    async def before_sending(self) -> None:
        """The file's lock already keeps out every other sender."""
