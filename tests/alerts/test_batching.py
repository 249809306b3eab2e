"""Batched packets, as a real broker and an awkward one see them."""

import asyncio
import socket
from contextlib import closing

import pytest

from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.connection import connect
from support.waiting import until

CONNACK = bytes([0x20, 3, 0, 0, 0])
# Each form that MQTT 5 allows: no reason, a reason alone, and a reason with a text.
ANSWERS = b"\x40\x02\x00\x01" + b"\x40\x03\x00\x02\x10" + b"\x40\x09\x00\x03\x87\x05\x1f\x00\x02no"


async def test_messages_of_every_length_arrive_whole_through_a_small_buffer(
    shared_broker, namespace
):
    address, heard, answered = BrokerAddress.parse(shared_broker.url), [], []
    # Around each size at which a packet's length takes one more byte.
    overhead = len(namespace) + 5
    sizes = [0, *(limit - overhead + n for limit in (1 << 7, 1 << 14, 1 << 21) for n in (-1, 0))]
    payloads = [bytes([number]) * size for number, size in enumerate(sizes)]
    with closing(await connect(address)) as reader, closing(await connect(address)) as writer:
        reader.on_message = lambda topic, payload: heard.append(payload)
        writer.on_answer = lambda number, reason: answered.append((number, reason.is_failure))
        await reader.listen(namespace)
        writer._client.socket().setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65_536)
        numbers = [writer.send(namespace, each) for each in payloads]
        await until(lambda: len(heard) == len(answered) == len(payloads))
    assert heard == payloads
    assert answered == [(number, False) for number in numbers]


async def answers_heard(pieces):
    """What a connection makes of these bytes, from a broker that then hangs up."""
    answered, may_answer = [], asyncio.Event()

    async def serve(reader, writer):
        await reader.read(1000)
        writer.write(CONNACK)
        await may_answer.wait()
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.002)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = BrokerAddress.parse(f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        with closing(await connect(address)) as connection:
            connection.on_answer = lambda number, reason: answered.append((number, reason.value))
            may_answer.set()
            await until(lambda: connection.lost)
    return answered


@pytest.mark.parametrize("size", [1, 5, len(ANSWERS)])
async def test_answers_are_read_wherever_the_stream_is_cut(size):
    pieces = [ANSWERS[start : start + size] for start in range(0, len(ANSWERS), size)]
    assert await answers_heard(pieces) == [(1, 0), (2, 0x10), (3, 0x87)]


@pytest.mark.parametrize("bad", [b"\x40\x01\x00", b"\x40\x03\x00\x09\x05", b"\x70\x02\x00\x09"])
async def test_a_malformed_answer_ends_the_connection_and_acknowledges_nothing(bad):
    assert await answers_heard([ANSWERS[:4] + bad + ANSWERS[4:]]) == [(1, 0)]
