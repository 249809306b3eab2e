"""The default classifier, on errors that real clients raise against the test's server."""

import asyncio
import socket
import ssl
import subprocess
import sys
import urllib.request
from types import SimpleNamespace

import httpx
import pytest
import redis

from agents_sdk.guard import BreakerOpen, Guard, Retry, classify

_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def with_httpx(url):
    httpx.get(url, trust_env=False, verify=_CONTEXT).raise_for_status()


def with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()


def with_aiohttp(url):
    import aiohttp

    async def post():
        # A GET would be retried by aiohttp itself when the connection breaks.
        async with aiohttp.ClientSession(raise_for_status=True) as client, client.post(url):
            pass

    asyncio.run(post())


clients = pytest.mark.parametrize("client", [with_httpx, with_urllib, with_aiohttp])


@clients
def test_statuses_and_broken_connections(server, client):
    expected = {
        "400 x": "invalid",
        "401 x": "permanent",
        "404 x": "permanent",
        "408 x": "transient",
        "409 x": "permanent",
        "409 x\r\nx-should-retry: true": "transient",
        "503 x\r\nX-Should-Retry: false": "permanent",
        "422 x": "invalid",
        "429 x": "transient",
        "500 x": "transient",
        "529 x": "transient",
        "": "transient",
    }
    server.replies += expected
    assert {each: Guard("g").outcome(client, server.url).failure for each in expected} == expected


@clients
def test_a_refused_connection_is_transient(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        assert Guard("g").outcome(client, url).failure == "transient"


@clients
def test_retry_after_in_each_form(server, clock, client):
    date = "Wed, 21 Oct 2015 07:28:{:02} GMT".format
    server.replies += [
        "429 x\r\nRetry-After: 7",
        "429 x\r\nretry-after-ms: 1500\r\nRetry-After: 2",
        f"503 x\r\nDate: {date(0)}\r\nRetry-After: {date(12)}",
        f"503 x\r\nRetry-After: {date(12)}",
        *(f"503 x\r\nRetry-After: {nonsense}" for nonsense in ("soon", "-1", "nan", "inf")),
        "200 x",
    ]
    assert Guard("g", retry=Retry(9, base=0), **clock.options).outcome(client, server.url)
    assert clock.sleeps == [7, 1.5, 12]


def error(name, module="client", cause=None, **attributes):
    made = type(name, (Exception,), {"__module__": module, **attributes})()
    made.__cause__ = cause
    return made


def grpc(code):
    return error("RpcError", "grpc", code=lambda _: SimpleNamespace(name=code))


def circular():
    made = error("Loop")
    made.__cause__ = made
    return made


@pytest.mark.parametrize(
    ("raised", "failure"),
    [
        (error("APIConnectionError", "openai"), "transient"),
        (error("E", status_code=429, body={"code": "insufficient_quota"}), "permanent"),
        (error("E", status_code=200, body={"error": {"type": "overloaded_error"}}), "transient"),
        (error("E", status_code=200, body={"error": {"type": "api_error"}}), "transient"),
        (error("E", status_code=200, body={"error": {"type": "rate_limit_error"}}), "transient"),
        (error("APIError", body={"type": "server_error"}), "transient"),
        (error("APIError", body={"type": "invalid_request_error"}), "invalid"),
        (error("E", status_code=401, body={"type": "invalid_request_error"}), "permanent"),
        (error("E", status_code=409), "permanent"),
        (error("E", status_code=503, headers={"X-Should-Retry": "false"}), "permanent"),
        (error("E", body={"code": "invalid_timeout"}), "permanent"),
        (error("E", body={"code": ["rate_limit"], "error": 7}), "permanent"),
        (ValueError("rate_limit_exceeded: the name of a column"), "invalid"),
        (ssl.SSLCertVerificationError(), "permanent"),
        (error("E", response={"ResponseMetadata": {"HTTPStatusCode": 503}}), "transient"),
        (error("ConnectionError", "requests.exceptions"), "transient"),
        (error("ClientConnectionError", "aiohttp.client_exceptions"), "transient"),
        (error("ConnectError", "httpx", ssl.SSLCertVerificationError()), "permanent"),
        (error("APIConnectionError", cause=ssl.SSLCertVerificationError()), "permanent"),
        (error("Wrapper", cause=ConnectionResetError()), "transient"),
        (error("E", status_code=401, cause=TimeoutError()), "permanent"),
        (error("E", response=property(lambda _: 1 / 0)), "permanent"),
        (grpc("UNAVAILABLE"), "transient"),
        (grpc("NOT_FOUND"), "permanent"),
        (circular(), "permanent"),
        (redis.ConnectionError(), "transient"),
        (redis.AuthenticationError(), "permanent"),
        (subprocess.TimeoutExpired("x", 1), "transient"),
        (BreakerOpen(), "permanent"),
        (ExceptionGroup("", [TimeoutError(), ConnectionError()]), "transient"),
        (ExceptionGroup("", [TimeoutError(), KeyError()]), "defect"),
    ],
)
def test_other_clients_and_shapes(raised, failure):
    assert classify(raised) == failure


def test_the_core_imports_no_guard_and_the_guard_imports_no_client_and_starts_nothing():
    source = """if True:
        import sys, threading
        from agents_sdk import *
        assert not {"tenacity", "agents_sdk.guard"} & sys.modules.keys()
        import agents_sdk.guard
        assert not {"httpx", "requests", "aiohttp"} & sys.modules.keys()
        assert threading.active_count() == 1
    """
    subprocess.run([sys.executable, "-c", source], check=True)
