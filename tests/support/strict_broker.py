"""Stands in front of Mosquitto, and refuses publishes as stricter brokers do."""

import asyncio
from contextlib import suppress

HANG_UP, UNSPECIFIED_ERROR, TOPIC_NAME_INVALID, QUOTA_EXCEEDED = -1, 128, 144, 151
_PUBLISH = 3


async def _packet(reader):
    """Its fixed header and its body."""
    header, size, shift = await reader.readexactly(1), 0, 0
    while len(header) == 1 or header[-1] & 128:
        header += await reader.readexactly(1)
        size, shift = size | (header[-1] & 127) << shift, shift + 7
    return header, await reader.readexactly(size)


async def start_strict_broker(log, judge):
    """Starts the log's relay. `judge(topic)` gives a refusal or none. Returns those refused."""
    refused = []

    async def carry(reader, writer, answer=None):
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                header, body = await _packet(reader)
                end = 2 + int.from_bytes(body[:2])
                is_judged = answer and header[0] >> 4 == _PUBLISH
                if not (is_judged and (code := judge(body[2:end].decode()))):
                    writer.write(header + body)
                    continue
                refused.append(body[2:end].decode())
                if code == HANG_UP:
                    break
                answer.write(b"\x40\x03" + body[end : end + 2] + bytes([code]))
        writer.close()

    async def serve(reader, writer):
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", log.broker.port)
        await asyncio.gather(carry(reader, to_broker, writer), carry(from_broker, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    log.callback(server.close)
    await log.start_relay(f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    return refused
