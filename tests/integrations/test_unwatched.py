"""Model clients that are imported, and that nothing watches. Empty modules stand in for them."""

import sys
from types import ModuleType

import pytest

from agents_sdk.integrations._switch import INTEGRATIONS


@pytest.fixture
def wd(idle_stack):
    return idle_stack.watchdog()


@pytest.fixture
def imported(monkeypatch):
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
    wd.uninstrument()
    assert wd.health().blind_spots == ()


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
