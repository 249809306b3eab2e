"""A TCP link on loopback that can be slow, lose a reply, break its connections or go dead."""

import asyncio
import math
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.round_trip = 0.0
        self.bytes_a_second = math.inf
        """In each direction, for all connections together."""
        self._busy_until = {True: 0.0, False: 0.0}
        self.is_cut = False
        """Bytes vanish, and a connection that has lost any stays mute."""
        self.refuses = False
        self.withholds_replies = False
        """Requests arrive, and their replies vanish."""
        self.lose_reply_to = None
        """The next request that holds these bytes arrives, but its connection then goes mute."""
        self._writers = set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def break_connections(self):
        asyncio.run_coroutine_threadsafe(self._break_connections(), self._loop).result()

    async def _break_connections(self):
        for writer in list(self._writers):
            writer.transport.abort()

    async def _serve(self, client_reader, client_writer):
        writers, mute = [client_writer], asyncio.Event()
        with suppress(OSError):
            if not self.refuses:
                reader, writer = await asyncio.open_connection("127.0.0.1", self.target_port)
                writers.append(writer)
                self._writers.update(writers)
                await asyncio.gather(
                    self._carry(client_reader, writer, mute, is_request=True),
                    self._carry(reader, client_writer, mute, is_request=False),
                )
        self._writers.difference_update(writers)
        for each in writers:
            each.close()

    async def _carry(self, reader, writer, mute, is_request):
        on_the_way = asyncio.Queue()
        delivery = asyncio.create_task(self._deliver(on_the_way, writer))
        with suppress(OSError):
            while data := await reader.read(int(min(1 << 16, self.bytes_a_second / 20))):
                if self.is_cut:
                    mute.set()
                if not mute.is_set() and (is_request or not self.withholds_replies):
                    began = max(time.monotonic(), self._busy_until[is_request])
                    self._busy_until[is_request] = sent = began + len(data) / self.bytes_a_second
                    on_the_way.put_nowait((sent + self.round_trip / 2, data))
                    if is_request and self.lose_reply_to and self.lose_reply_to in data:
                        self.lose_reply_to = None
                        mute.set()
        on_the_way.put_nowait(None)
        await delivery

    @staticmethod
    async def _deliver(on_the_way, writer):
        while parcel := await on_the_way.get():
            await asyncio.sleep(parcel[0] - time.monotonic())
            if not writer.is_closing():
                writer.write(parcel[1])
        writer.close()

    async def _close(self):
        self.refuses = True
        self._server.close()
        while len(asyncio.all_tasks()) > 1:
            await self._break_connections()
            await asyncio.sleep(0.01)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
