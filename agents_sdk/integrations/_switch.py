"""Which integrations are on. The wrappers are the process's, and the terms each `Watchdog`'s."""

import reprlib
from collections.abc import Sequence

from agents_sdk.integrations._calls import blind_spots
from agents_sdk.integrations._calls.calls import Call
from agents_sdk.integrations._calls.hooks import version_of
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._clients.anthropic import ANTHROPIC
from agents_sdk.integrations._clients.bedrock import BEDROCK
from agents_sdk.integrations._clients.bodies import RESPONSES
from agents_sdk.integrations._clients.first_content import REQUESTS
from agents_sdk.integrations._clients.google_genai import GOOGLE_GENAI
from agents_sdk.integrations._clients.litellm import LITELLM
from agents_sdk.integrations._clients.mcp import MCP
from agents_sdk.integrations._clients.openai import OPENAI
from agents_sdk.integrations._clients.unwatched import with_clients
from agents_sdk.integrations._frameworks.claude_agent_sdk import CLAUDE_AGENT_SDK
from agents_sdk.integrations._frameworks.crewai import CREWAI
from agents_sdk.integrations._frameworks.google_adk import GOOGLE_ADK
from agents_sdk.integrations._frameworks.langchain import LANGCHAIN
from agents_sdk.integrations._frameworks.openai_agents import OPENAI_AGENTS
from agents_sdk.integrations._frameworks.pydantic_ai import PYDANTIC_AI
from agents_sdk.integrations._frameworks.smolagents import SMOLAGENTS

_FRAMEWORKS = (
    LANGCHAIN,
    OPENAI_AGENTS,
    PYDANTIC_AI,
    CREWAI,
    GOOGLE_ADK,
    SMOLAGENTS,
    CLAUDE_AGENT_SDK,
)
_CLIENTS = OPENAI, ANTHROPIC, GOOGLE_GENAI, BEDROCK, LITELLM, MCP
INTEGRATIONS = {each.name: each for each in (*_FRAMEWORKS, *_CLIENTS)}

_users: dict[int, dict[str, CallOptions]] = {}


def turn_on(instrumented: dict[str, CallOptions], names: Sequence[str], terms: CallOptions) -> None:
    for name in _checked(names):
        distribution = INTEGRATIONS[name].libraries[0].distribution
        if version_of(distribution) is None:
            raise ModuleNotFoundError(
                f"{name!r} cannot be instrumented, since {distribution} is not installed."
                " Install it, or call instrument() with no names to take what there is."
            )
    instrumented.update(dict.fromkeys(names or INTEGRATIONS, terms))
    _users[id(instrumented)] = instrumented
    refresh()


def turn_off(instrumented: dict[str, CallOptions], names: Sequence[str]) -> None:
    for name in _checked(names) or INTEGRATIONS:
        instrumented.pop(name, None)
    if not instrumented:
        _users.pop(id(instrumented), None)
    refresh()


def refresh() -> None:
    names = (name for each in list(_users.values()) for name in list(each))
    wanted = with_clients(INTEGRATIONS if Call.program else names)
    for name, integration in INTEGRATIONS.items():
        if name in wanted:
            integration.turn_on()
        else:
            integration.turn_off()
    if wanted:
        REQUESTS.turn_on()
    else:
        REQUESTS.turn_off()
        RESPONSES.turn_off()
        blind_spots.forget_all()


def _checked(names: Sequence[str]) -> Sequence[str]:
    for name in names:
        if not isinstance(name, str) or name not in INTEGRATIONS:
            raise ValueError(
                f"{reprlib.repr(name)} is not an integration. Give any of"
                f" {', '.join(map(repr, INTEGRATIONS))}; LangGraph is part of 'langchain'."
            )
    return names
