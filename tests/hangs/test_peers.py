"""An alert names the host that its session waits for, whichever client makes the call."""

import json
from types import SimpleNamespace

import pytest

from agents_sdk._inspect.peers import peer_of

CLIENTS = """
    import aiohttp, httpx, requests, ssl

    URL, PORT = os.environ["URL"], int(os.environ["PORT"])
    trust = ssl.create_default_context(cafile=os.environ["CA"])
    trust.check_hostname = False
    tls = trust if URL.startswith("https") else None
    options = {"timeout": None, "verify": trust, "trust_env": False}

    def with_httpx(s):
        httpx.get(URL, **options)

    def with_requests(s):
        client = requests.Session()
        client.trust_env = False
        client.get(URL, verify=False)

    def with_a_socket(s):
        connection = socket.create_connection(("localhost", PORT))
        connection.recv(1)

    async def with_async_httpx(s):
        await asyncio.wait_for(httpx.AsyncClient(**options).get(URL), 600)

    async def with_httpx_in_a_thread(s):
        await asyncio.to_thread(with_httpx, s)

    async def with_aiohttp(s):
        async with aiohttp.ClientSession() as client, client.get(URL, ssl=trust) as response:
            await response.read()

    async def with_streams(s):
        reader, writer = await asyncio.open_connection("localhost", PORT, ssl=tls)
        await reader.read()

    async def with_nothing(s):
        background = asyncio.create_task(with_async_httpx(s))
        await forever()

    limits = {"idle": 2, "observe": True}
    for work in with_httpx, with_requests, with_a_socket:
        in_thread(work.__name__, work, **limits)

    async def main():
        works = with_async_httpx, with_httpx_in_a_thread, with_aiohttp, with_streams, with_nothing
        await asyncio.gather(*(awatched(work.__name__, work, **limits) for work in works))

    asyncio.run(main())
"""


@pytest.mark.parametrize(("scheme", "first"), [("https", b"data: hello\n\n"), ("http", b"")])
def test_each_client_gives_its_host_and_nothing_else_of_the_url(
    stack, stage, serve, tls, scheme, first
):
    server = serve(tls=tls[0] if scheme == "https" else None, first=first)
    url = f"{scheme}://ann:hunter2@LocalHost:{server.port}/private?key=hunter2"
    stage(CLIENTS, URL=url, PORT=server.port, CA=tls[1])
    name, address = f"localhost:{server.port}", f"127.0.0.1:{server.port}"
    expected = {
        **dict.fromkeys(["httpx", "requests", "async_httpx", "httpx_in_a_thread", "aiohttp"], name),
        "a_socket": address,
        "streams": name if scheme == "https" else address,
        "nothing": None,
    }
    alerts = {it: stack.alerts.wait("deadlock_detected", sessionId=f"with_{it}") for it in expected}
    assert {client: alert["peer"] for client, alert in alerts.items()} == expected
    assert "hunter2" not in json.dumps(alerts)


@pytest.mark.parametrize(
    ("provider", "peer"),
    [
        ("https://key@Models.test/v1", "models.test"),
        ("http://[::1]:81/", "[::1]:81"),
        ("gpt", None),
    ],
)
def test_a_model_call_that_is_between_two_reads_names_its_providers_host(provider, peer):
    assert peer_of(SimpleNamespace(provider=provider, is_call=True), None, []) == peer
