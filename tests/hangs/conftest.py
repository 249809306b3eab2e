"""Each test here stages a hang, or healthy work that looks like one, in a real process."""

import socket
import ssl
import subprocess
import textwrap
import threading
from contextlib import suppress

import pytest

from support.servers import program
from support.waiting import wait_for

_HELPERS = """
import math, queue, socket, subprocess
lease, grace = float(os.environ.get("LEASE", 15)), float(os.environ.get("GRACE", 10))
wd = Watchdog(lease=lease, abort_grace=grace)

def watched(name, work, **limits):
    try:
        with wd.session(name, **{"idle": 0.5, **limits}) as s:
            work(s)
    except SessionAborted as e:
        say("aborted", id=name, reason=e.reason, at=e.stuck_at)
    else:
        say("finished", id=name)

async def awatched(name, work, **limits):
    try:
        async with wd.session(name, **{"idle": 0.5, **limits}) as s:
            await work(s)
    except SessionAborted as e:
        say("aborted", id=name, reason=e.reason, at=e.stuck_at)
    else:
        say("finished", id=name)

def in_thread(*args, **limits):
    thread = threading.Thread(target=watched, args=args, kwargs=limits, daemon=True, name=args[0])
    thread.start()
    return thread

def forever():
    return asyncio.Event().wait()
"""


@pytest.fixture
def stage(stack):
    def start(source, **env):
        script = _HELPERS + textwrap.dedent(source)
        return stack.agent(script, env={name: str(value) for name, value in env.items()})

    return start


class StreamServer:
    """Answers with one chunk, and then with `filler` for ever, or with nothing."""

    def __init__(self, filler=b"", first=b"data: hello\n\n", tls=None):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._filler, self._first, self._tls = filler, first, tls
        self.port = self._listener.getsockname()[1]
        self.disconnects = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            connection.recv(65536)
            if self._first:
                connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + self._first)
            connection.settimeout(0.02 if self._filler else None)
            while True:
                try:
                    if not connection.recv(65536):
                        break
                except TimeoutError:
                    connection.sendall(self._filler)
        connection.close()
        self.disconnects += 1

    def wait_for_disconnect(self):
        wait_for(lambda: self.disconnects, "the server to see the disconnect")

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def serve():
    servers = []

    def start(**options):
        servers.append(StreamServer(**options))
        return servers[-1]

    yield start
    for server in servers:
        with suppress(OSError):
            server.close()


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A server's context, and the certificate that a client must trust."""
    folder = tmp_path_factory.mktemp("tls")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), *names.split()]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate
