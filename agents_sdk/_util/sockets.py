"""Socket calls that cannot block, and so keep the GIL.

Python's own give it up. Beside a busy thread it then takes a switch interval, 5 ms, to come back.
"""

import ctypes
import os
import select
import socket
import ssl
from typing import Any

WOULD_BLOCK = BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_READ_BYTES = 1 << 16
# A local Redis may take over the writer's core, and a large call would keep the host waiting.
_QUICK_WRITE_BYTES_MAX = 4 << 10
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

# Functions of a `PyDLL` keep the GIL.
_libc: Any = ctypes.PyDLL(None, use_errno=True) if os.name == "posix" else None


class _PollEntry(ctypes.Structure):
    _fields_ = ("descriptor", ctypes.c_int), ("wanted", ctypes.c_short), ("found", ctypes.c_short)


def is_readable(connection: socket.socket) -> bool:
    """Whether a read is worth trying. It is also if that would fail."""
    if _libc is None:
        return True
    entry = _PollEntry(connection.fileno(), select.POLLIN)
    return entry.descriptor < 0 or bool(_libc.poll(ctypes.byref(entry), ctypes.c_ulong(1), 0))


def send(connection: socket.socket, data: bytes) -> int:
    """For a non-blocking socket. Returns how many bytes it took. Under TLS the GIL is let go."""
    try:
        if isinstance(connection, ssl.SSLSocket):
            return connection.send(data)
        if _libc is None or len(data) > _QUICK_WRITE_BYTES_MAX:
            return connection.send(data, _NO_SIGPIPE)
        flags = socket.MSG_DONTWAIT | _NO_SIGPIPE
        return _checked(_libc.send(connection.fileno(), data, ctypes.c_size_t(len(data)), flags))
    except WOULD_BLOCK:
        return 0


def receive(connection: socket.socket) -> bytes:
    """Some of what has come on a non-blocking socket, if anything has. Raises at its end."""
    is_tls = isinstance(connection, ssl.SSLSocket)
    if not (is_readable(connection) or (is_tls and connection.pending())):  # type: ignore[attr-defined]
        return b""
    try:
        if _libc is None or is_tls:
            data = connection.recv(_READ_BYTES)
        else:
            room, size = ctypes.create_string_buffer(_READ_BYTES), ctypes.c_size_t(_READ_BYTES)
            count = _checked(_libc.recv(connection.fileno(), room, size, socket.MSG_DONTWAIT))
            data = memoryview(room)[:count].tobytes()
    except WOULD_BLOCK:
        return b""
    if not data:
        raise ConnectionError("Connection closed by server.")
    return data


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
