"""A gRPC stream that sends its requests in bulk, as a Go or C client under load does.

Python's gRPC library writes each message by itself. The server then wakes for each, and would be
charged for the slowness of its client.
"""

import socket
import struct

from h2.connection import H2Connection
from h2.events import DataReceived, StreamEnded, StreamReset

from benchmarks.processes import PATIENCE_SECONDS, BenchError

_STREAM = 1
_PREFIX = struct.Struct(">BI")
_WINDOW_BYTES = 1 << 30


def exchange(address, method, requests):
    """Takes and returns serialised messages, one reply for each request."""
    unsent = memoryview(b"".join(_PREFIX.pack(0, len(each)) + each for each in requests))
    http, replies, unread = H2Connection(), [], bytearray()
    http.initiate_connection()
    head = {":method": "POST", ":scheme": "http", ":path": method, ":authority": address}
    http.send_headers(_STREAM, [*head.items(), ("content-type", "application/grpc")])
    http.increment_flow_control_window(_WINDOW_BYTES)
    http.increment_flow_control_window(_WINDOW_BYTES, _STREAM)
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_SECONDS) as wire:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while len(replies) < len(requests):
            while size := min(
                len(unsent), http.local_flow_control_window(_STREAM), http.max_outbound_frame_size
            ):
                http.send_data(_STREAM, bytes(unsent[:size]))
                unsent = unsent[size:]
            wire.sendall(http.data_to_send())
            received = wire.recv(1 << 16)
            events = http.receive_data(received)
            if not received or any(isinstance(e, StreamEnded | StreamReset) for e in events):
                raise BenchError(f"{method} ended after {len(replies)} replies.")
            unread += b"".join(each.data for each in events if isinstance(each, DataReceived))
            replies += _take_messages(unread)
    return replies


def _take_messages(unread):
    while len(unread) >= _PREFIX.size:
        end = _PREFIX.size + _PREFIX.unpack_from(unread)[1]
        if len(unread) < end:
            return
        yield bytes(unread[_PREFIX.size : end])
        del unread[:end]
