"""Unwinds a session's generator that is parked at a `yield`, since its reader has stopped reading.

A generator that has finished looks to its reader like one that ended well. So the reader is always
told: its connection is cut, its next read raises, or its task is cancelled.
"""

import asyncio
import inspect
import sys
import threading
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from agents_sdk._abort.processes_and_sockets import shut_down
from agents_sdk._errors import Abort
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.readers import Reader, blocked_connection, generators_in_use, reader_of
from agents_sdk._model.abort import CANCEL_MESSAGE, Stop
from agents_sdk._model.run import Run
from agents_sdk._runtime import generators
from agents_sdk._util.callback_threads import THREAD_PREFIX, CallbackThreads, rest

_HOLD_SECONDS = 0.1
_HOLD_SECONDS_MAX = 2.0


class ParkedGenerator:
    def __init__(self, run: Run, stop: Stop, census: Census, callbacks: CallbackThreads) -> None:
        self._run = run
        self._stop = stop
        self._census = census
        self._callbacks = callbacks
        self._unwind_at: float | None = None
        self._is_cut = False
        self.is_unwinding = False
        if (client := run.limits.client) is not None:
            client.generators = generators_in_use(run, census)

    def cut_client(self, now: float) -> None:
        """A server that is writing to a client which does not read would never let go of it."""
        client = self._run.limits.client
        if client is None or self._is_cut:
            return
        if (connection := blocked_connection(client, self._census)) is not None:
            shut_down(connection)
            # The server now closes the response itself, on the thread that it belongs to.
            self._is_cut, self._unwind_at = True, now + self._stop.cleanup

    def advance(self, now: float) -> None:
        run, frame = self._run, self._run.block.generator
        if frame is None or self.is_unwinding or not run.is_in_block or not run.suspended:
            return
        if self._unwind_at is not None and now < self._unwind_at:
            return
        if (generator := generators.generator_of(frame)) is None:
            return
        reader = reader_of(run, generator, self._census)
        if self._unwind_at is None and reader.connection is None:
            # A reader that comes back in this time gets the abort in the ordinary way.
            self._unwind_at = now + self._stop.cleanup / 2
            return
        if reader.connection is not None:
            shut_down(reader.connection)
            self._is_cut = True
        self._unwind_at, self.is_unwinding = now + self._stop.cleanup, True
        if inspect.isasyncgen(generator):
            unwind = partial(self._unwind_on_loop, generator, reader)
            done = self._callbacks.call(unwind, run.block.loop, 2 * self._stop.grace)
            done.add_done_callback(lambda _: self._unwound())
        else:
            name = f"{THREAD_PREFIX}-generator"
            target = partial(Context().run, self._unwind_in_thread, [generator])
            threading.Thread(target=target, name=name, daemon=True).start()

    def _unwound(self) -> None:
        self.is_unwinding = False
        self._run.call_keeper()

    async def _unwind_on_loop(self, generator: Any, reader: Reader) -> None:
        run, stop = self._run, self._stop
        if generator.ag_running or not run.is_in_block:
            return
        task = asyncio.current_task()
        assert task is not None
        stop.told[task] = run.clock()
        stop.unwinder = None if self._is_cut else task
        if self._is_cut and reader.task is not None:
            reader.task.cancel(CANCEL_MESSAGE)
        with suppress(Exception, Abort):
            await generator.athrow(Abort())
        if stop.waits_for_reader or run.is_in_block:
            return
        if reader.task is not None and not self._is_cut:
            reader.task.cancel(CANCEL_MESSAGE)
        with suppress(Exception, Abort):
            await generator.aclose()

    def _unwind_in_thread(self, holder: list[Any]) -> None:
        """The thread stays in the generator for as long as anyone could read from it."""
        self._stop.told[threading.get_ident()] = self._run.clock()
        ours = generators.references_of_throw()

        def hold() -> None:
            self._unwound()
            seconds = _HOLD_SECONDS
            while not self._is_cut and sys.getrefcount(holder[0]) > ours:
                rest(seconds := min(2 * seconds, _HOLD_SECONDS_MAX))

        with suppress(BaseException):
            generators.throw_and_hold(holder, Abort(), hold)
        self._unwound()
