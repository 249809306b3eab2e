"""Turning it on and off. No framework is installed here, so stand-ins play the odd versions."""

import asyncio
import gc
import importlib
import math
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType

import pytest

from agents_sdk import Price
from agents_sdk.integrations._calls.calls import Call
from agents_sdk.integrations._calls.watches import Watch
from agents_sdk.integrations._calls.wrappers import watched
from agents_sdk.integrations._switch import INTEGRATIONS

CLIENT = """
class SyncAPIClient:
    def request(self, cast_to, options, stream=False):
        return "answer"
    def _sleep_for_retry(self): ...
    def _process_response(self): ...

class AsyncAPIClient(SyncAPIClient): ...
"""
MODULES = {
    "_base_client": CLIENT,
    "lib/responses_tool_runner": "",
    "resources/realtime/realtime": "",
    "resources/responses/responses": "",
}


@pytest.fixture
def wd(idle_stack):
    return idle_stack.watchdog()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package `openai` that can be imported."""

    def install(version, client=CLIENT, without=None):
        for name, code in {**MODULES, "_base_client": client}.items():
            if name != without:
                (path := tmp_path / f"openai/{name}.py").parent.mkdir(parents=True, exist_ok=True)
                path.write_text(code)
        (tmp_path / "openai/__init__.py").write_text("from openai._base_client import *")
        if version:
            (about := tmp_path / f"openai-{version}.dist-info").mkdir()
            (about / "METADATA").write_text(f"Name: openai\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in ("openai", "openai._base_client"):
        sys.modules.pop(name, None)


def warnings(caplog):
    return [each for each in caplog.messages if "openai" in each]


def test_with_nothing_installed_it_does_nothing_and_leaves_nothing(wd):
    finders = list(sys.meta_path)
    wd.instrument()
    assert wd.health().blind_spots == ()
    wd.uninstrument()
    assert sys.meta_path == finders


def test_a_library_that_is_named_must_be_installed(wd):
    with pytest.raises(ModuleNotFoundError, match="langchain-core is not installed"):
        wd.instrument("langchain")


@pytest.mark.parametrize(
    ("names", "options", "error", "words"),
    [
        (["langgraph"], {}, ValueError, "LangGraph is part of 'langchain'"),
        ([["openai"]], {}, ValueError, "is not an integration"),
        ([], {"first_token": 0}, ValueError, "first_token"),
        ([], {"token_gap": math.nan}, ValueError, "token_gap"),
        ([], {"tool": "5s"}, TypeError, "tool"),
        ([], {"tools": ["search"]}, TypeError, "is not a mapping"),
        ([], {"tools": {"search": -1}}, ValueError, "search"),
        ([], {"prices": {"model": 3}}, TypeError, "is not a Price"),
        ([], {"prices": dict.fromkeys(map(str, range(1001)), Price(1, 1))}, ValueError, "1000"),
    ],
)
def test_bad_arguments_are_refused(wd, names, options, error, words):
    with pytest.raises(error, match=words):
        wd.instrument(*names, **options)


def test_it_imports_nothing_and_closing_undoes_it(wd, install):
    install("3.0")
    wd.instrument("openai")
    wd.instrument("openai", tool=5)
    assert "openai" not in sys.modules
    openai = importlib.import_module("openai")
    original = openai.SyncAPIClient.request.__wrapped__
    assert not hasattr(original, "__wrapped__")
    wd.close()
    assert openai.SyncAPIClient.request is original
    assert "request" not in vars(openai.AsyncAPIClient)


@pytest.mark.parametrize(
    ("version", "client", "words"),
    [
        ("99.0", CLIENT, "may miss calls in openai 99.0"),
        ("2.53.0", CLIENT, "is for 2.54.0 to 3.x, and may miss calls in openai 2.53.0"),
        ("3.1", "", "In openai 3.1, instrument() cannot see model calls"),
        ("3.1", CLIENT.replace("_sleep_for_retry", "_rest"), "cannot see pauses between retries"),
        (None, CLIENT.replace("_process", "_parse"), "In openai of an unknown version"),
    ],
    ids=["newer", "older", "changed", "minor_hook", "without_metadata"],
)
def test_an_unknown_version_is_reported_once(wd, install, caplog, version, client, words):
    install(version, client)
    importlib.import_module("openai")
    for _ in range(2):
        wd.uninstrument()
        wd.instrument()
    (said,) = wd.health().blind_spots
    assert words in said
    assert warnings(caplog) == [said]


@pytest.mark.parametrize(("version", "count"), [("3.30.9", 0), ("3.31.0", 1)])
def test_a_module_that_has_moved_is_reported_if_that_version_should_have_it(
    wd, install, version, count
):
    install(version, without="lib/responses_tool_runner")
    wd.instrument()
    importlib.import_module("openai")
    assert ["cannot see tools" in each for each in wd.health().blind_spots] == [True] * count


def test_the_oldest_versions_that_are_claimed_are_those_that_are_tested():
    tests = Path(__file__).parents[1]
    files = "integrations/oldest.txt", "more_frameworks/oldest.txt", "more_frameworks/pins.txt"
    pins = [line for each in files for line in (tests / each).read_text().splitlines()]
    page = (Path(__file__).parents[2] / "docs/reference/instrument.md").read_text()
    for library in (
        each for integration in INTEGRATIONS.values() for each in integration.libraries
    ):
        assert f"{library.distribution}=={library.oldest}" in pins
        assert re.search(rf"`{library.distribution}` {re.escape(library.oldest)} (to |\|)", page)


def test_a_module_that_only_shares_the_name_is_no_blind_spot(wd, install):
    install(None, "")
    wd.instrument()
    importlib.import_module("openai")
    assert wd.health().blind_spots == ()


def test_a_call_that_cannot_be_read_goes_on_and_is_reported_once(wd, install, caplog):
    install("3.0")
    wd.instrument()
    client = importlib.import_module("openai").SyncAPIClient()
    assert client.request(str, "private") == "answer"
    assert wd.health().blind_spots == ()
    with wd.session():
        assert [client.request(str, "private") for _ in range(2)] == ["answer"] * 2
    (said,) = wd.health().blind_spots
    assert "could not be read" in said
    assert "private" not in said
    assert warnings(caplog) == [said]


def test_undoing_spares_another_tools_wrapper_and_stops_watching(wd, install):
    install("3.0")
    wd.instrument()
    client = importlib.import_module("openai").SyncAPIClient
    ours = client.request
    client.request = theirs = lambda *args: ours(*args)
    wd.uninstrument()
    with wd.session():
        assert (client.request, client().request(str, None)) == (theirs, "answer")
    assert wd.health().blind_spots == ("openai is in use but not watched. Call instrument().",)


@pytest.mark.parametrize("is_watched", [False, True], ids=["outside", "in_a_session"])
@pytest.mark.parametrize("fate", ["kept", "collected"])
def test_a_half_read_stream_is_closed_once_and_in_silence(wd, caplog, is_watched, fate):
    closed, kept = [], []

    async def words(cycle):
        try:
            yield "word"
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    stream = watched("openai", lambda place, _: Watch(place, Call(place, "model")))(words)

    async def read_one():
        cycle = kept if fate == "kept" else []
        cycle.append(stream(cycle))
        await anext(cycle[0])

    async def main():
        with wd.session() if is_watched else nullcontext():
            await read_one()
        gc.collect()
        for _ in range(5):
            await asyncio.sleep(0)

    wd.instrument()
    asyncio.run(main())
    assert (closed, [each.message for each in caplog.records if each.name == "asyncio"]) == (
        [True],
        [],
    )


@pytest.fixture
def imported(monkeypatch):
    """An empty module stands in for a model client."""

    def imported(name, **attributes):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        vars(module).update(attributes)

    return imported


def only(wd, *names):
    wd.instrument()
    wd.uninstrument(*(set(INTEGRATIONS) - set(names)))


@pytest.mark.parametrize("client", ["cohere", "mistralai", "ollama", "google.generativeai"])
def test_a_client_with_no_integration_is_listed_once_it_is_imported(wd, imported, client):
    wd.instrument()
    assert wd.health().blind_spots == ()
    imported(client)
    (said,) = wd.health().blind_spots
    assert said.startswith(f"{client} is in use, and instrument() cannot watch it.")


def test_a_client_is_listed_if_instrument_was_never_called(wd, imported):
    imported("openai")
    assert "openai is in use but not watched. Call instrument()." in wd.health().blind_spots


@pytest.mark.parametrize(
    ("name", "missed"),
    [
        ("anthropic", ["google-genai", "litellm", "openai"]),
        ("litellm", ["google-genai"]),
        ("crewai", []),
    ],
)
def test_a_client_that_the_names_do_not_cover_is_listed(wd, imported, name, missed):
    only(wd, name)
    for each in "google.genai", "litellm", "openai":
        imported(each)
    assert [each.split("'")[1] for each in wd.health().blind_spots] == missed


@pytest.mark.parametrize(
    ("module", "base"), [("botocore.client", "BaseClient"), ("aiobotocore.client", "AioBaseClient")]
)
def test_of_the_aws_clients_only_bedrocks_is_listed(wd, imported, module, base):
    only(wd, "openai")
    imported(module, **{base: (kind := type(base, (), {}))})
    clients = [type("S3", (kind,), {})]
    assert wd.health().blind_spots == ()
    clients.append(type("BedrockRuntime", (kind,), {}))
    assert ["Bedrock client is in use" in each for each in wd.health().blind_spots] == [True]
