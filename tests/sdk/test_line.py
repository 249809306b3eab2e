"""The keeper's own connections, and its one wait."""

import fcntl
import os
import resource
import socket
import threading
from types import SimpleNamespace

import pytest

from agents_sdk._keeper.beating.client import make_client, take_connection
from agents_sdk._keeper.beating.line import Line
from agents_sdk._keeper.mailbox import Mailbox
from agents_sdk.wire.address import RedisAddress
from support.waiting import PATIENCE, wait_for


@pytest.fixture
def ends():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield Line(SimpleNamespace(_sock=ours), None), theirs


def test_replies_are_read_whole_wherever_they_are_cut(ends):
    line, server = ends
    stream = b"*4\r\n$2\r\nok\r\n:-7\r\n*2\r\n$4\r\n\r\n\r\n\r\n$0\r\n\r\n$-1\r\n*-1\r\n:1\r\n"
    for cut in range(len(stream)):
        server.sendall(stream[:cut])
        first = line.replies()
        server.sendall(stream[cut:])
        assert first + line.replies() == [[b"ok", -7, [b"\r\n\r\n", b""], None], None, 1]


def test_an_error_or_a_hang_up_ends_a_line(ends):
    line, server = ends
    server.sendall(b"-NOSCRIPT\r\n")
    with pytest.raises(ConnectionError, match="refused"):
        line.replies()
    server.close()
    with pytest.raises(ConnectionError, match="closed"):
        line.replies()
    with pytest.raises(BrokenPipeError):
        line.ask(["PING"])


def test_a_client_can_give_away_more_connections_than_its_pool_holds(shared_redis):
    with make_client(RedisAddress.parse(shared_redis.url), PATIENCE) as client:
        client.connection_pool.max_connections = 2
        for _ in range(3):
            assert client.ping()
            Line(*take_connection(client)).hang_up()


def test_what_a_full_socket_cannot_take_is_sent_later_and_in_order(ends):
    line, server = ends
    large = os.urandom(1 << 20)
    line.ask(["ECHO", large], ["ECHO", "é", 5])
    assert line.unsent
    wanted = b"*2\r\n$4\r\nECHO\r\n$1048576\r\n%b\r\n" % large
    wanted += "*3\r\n$4\r\nECHO\r\n$2\r\né\r\n$1\r\n5\r\n".encode()
    received = b""
    while len(received) < len(wanted):
        received += server.recv(1 << 20)
        line.flush()
    assert received == wanted


@pytest.mark.parametrize("descriptor", [900, 1_500])
def test_a_post_ends_the_wait_whatever_the_descriptors_numbers(ends, descriptor):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2_000), limits[1]))
    copy = socket.socket(fileno=fcntl.fcntl(ends[0].socket, fcntl.F_DUPFD, descriptor))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    mailbox, lines = Mailbox(), [Line(SimpleNamespace(_sock=copy), None)]
    mailbox.open()
    with copy:
        waiter = threading.Thread(target=mailbox.wait, args=(lines, 2 * PATIENCE), daemon=True)
        waiter.start()
        wait_for(lambda: mailbox._is_waiting)
        mailbox.post("wake", 1)
        wait_for(lambda: not waiter.is_alive())
    assert list(mailbox.take()) == [("wake", 1)]
