import socket
import threading
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk import Watchdog
from agents_sdk.wire.address import RedisAddress, without_password
from support.servers import free_port
from support.waiting import wait_for


@pytest.mark.parametrize(
    ("url", "kind", "nodes", "name", "db"),
    [
        ("redis://cache", "server", [("cache", 6379)], "", 0),
        (" REDIS://my_cache.internal:7/2/\n", "server", [("my_cache.internal", 7)], "", 2),
        ("rediss://[::1]:7?db=4", "server", [("::1", 7)], "", 4),
        ("unix:///run/my%20redis@1.sock?db=1", "unix", [], "/run/my redis@1.sock", 1),
        ("redis+sentinel://a,b:7/my%2Fmain/3", "sentinel", [("a", 26379), ("b", 7)], "my/main", 3),
        ("rediss+cluster://a,[::1]/0", "cluster", [("a", 6379), ("::1", 6379)], "", 0),
    ],
)
def test_each_form_is_read(url, kind, nodes, name, db):
    address = RedisAddress.parse(url)
    assert (address.kind, list(address.nodes), address.name) == (kind, nodes, name)
    assert (address.login["db"], bool(address.tls)) == (db, "rediss" in url)


def test_the_sentinels_have_a_login_of_their_own():
    url = "redis+sentinel://app:p@ss+@a/main?sentinel_username=s&sentinel_password=x+%26"
    address = RedisAddress.parse(url)
    assert address.login == {"username": "app", "password": "p@ss+", "db": 0}
    assert address.sentinel_login == {"username": "s", "password": "x+&"}
    assert "p@ss" not in repr(address) and "x+" not in repr(address)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("", "is not a Redis URL"),
        ("localhost:6379", "is not a Redis URL"),
        ("http://:s3cr3t@host", "is not a Redis URL"),
        ("redis://", "where a host belongs"),
        ("redis://:s3cr3t", "where a host belongs"),
        ("redis://default:s3cr3t", "has the port"),
        ("redis://a..b", "'a..b' where a host belongs"),
        ("redis://[::1", "where a host belongs"),
        ("redis://:s3cr3t@host:0", "the port '0'"),
        ("redis://host:65536", "the port '65536'"),
        ("redis://host:six", "the port 'six'"),
        ("redis://host/first", "the database 'first'"),
        ("redis://host?db=-1", "the database '-1'"),
        ("redis://a,b", "several servers"),
        ("redis://s3cr3t@host", "a user without a password"),
        ("redis://user:12/s3cr3t@host", "percent-encode"),
        ("redis://user:s3cr3t#@host", "percent-encode"),
        ("redis://user:s3cr3t?pass=@host", "percent-encode"),
        ("redis://host?password=a&s3cr3t", "unknown option"),
        ("redis://host?pwd=s3cr3t", "unknown option 'pwd'"),
        ("redis://host?sentinel_password=s3cr3t", "unknown option 'sentinel_password'"),
        ("redis://host?ssl_ca_certs=ca.pem", "does not use TLS"),
        ("rediss://host?ssl_ca_certs=/no/such.pem", "ssl_ca_certs that is missing"),
        (f"rediss://host?ssl_ca_certs={quote(__file__)}", "holds no certificate"),
        (f"rediss://host?ssl_certfile={quote(__file__)}", "cannot be used"),
        (f"rediss://host?ssl_keyfile={quote(__file__)}", "Add ssl_certfile"),
        ("rediss://host?ssl_cert_reqs=maybe", "required or none"),
        ("unix://redis.sock", "no absolute path"),
        ("redis+sentinel://a,b", "does not name the primary"),
        ("redis+sentinel://a,/main", "where a host belongs"),
        ("redis+cluster://a/1", "a Cluster has only 0"),
        ("redis://" + "a" * 9000, "8192 at most"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_url_is_refused_with_its_mend_and_without_its_password(url, words):
    with pytest.raises(ValueError, match=words) as caught:
        RedisAddress.parse(url)
    assert "s3cr3t" not in str(caught.value)


_PIECES = st.lists(st.sampled_from([*":/?#@&=,[]% \n1a", "pass=", "db="]), max_size=4).map("".join)


@given(
    st.sampled_from(["redis://u:{}@h:1/0", "redis+sentinel://h/m?sentinel_password={}", "u:{}@h"]),
    _PIECES,
    _PIECES,
)
def test_no_punctuation_in_a_password_makes_it_show(form, before, after):
    url = form.format(f"{before}s3cr3t{after}")
    try:
        shown = repr(RedisAddress.parse(url))
    except ValueError as error:
        shown = str(error)
    assert "s3cr3t" not in shown + without_password(url)


@given(st.text(min_size=1))
def test_any_password_can_be_percent_encoded(password):
    address = RedisAddress.parse(f"redis://:{quote(password, safe='')}@host")
    assert (address.login["password"], str(address)) == (password, "redis://***@host")


@pytest.mark.parametrize("form", ["redis://{}", "rediss+sentinel://{}/m", "redis+cluster://{}"])
def test_only_the_keepers_threads_touch_the_network(form, monkeypatch):
    threads, resolve = set(), socket.getaddrinfo

    def noting(*arguments):
        threads.add(threading.current_thread())
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", noting)
    url = form.format(f"127.0.0.1:{free_port()}")
    with Watchdog(url, interrupt=False) as watchdog, watchdog.session():
        wait_for(lambda: "refused" in watchdog.health().problem)
    assert threads and threading.current_thread() not in threads
