"""Copied to `sitecustomize.py`, which every Python under `run --instrument` imports as it starts.

That may be any Python, so this file keeps to old syntax and the standard library. It loads the SDK
only when a framework is imported, and other Pythons in the tree pay nothing.
"""

import os
import sys
from importlib.machinery import PathFinder
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_LIBRARIES = (
    "agents", "anthropic", "botocore", "claude_agent_sdk", "crewai", "google.adk", "google.genai",
    "langchain_core", "litellm", "mcp", "openai", "pydantic_ai", "smolagents",
)  # fmt: skip


class _Trigger:
    has_fired = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _LIBRARIES or self.has_fired or not os.path.isdir(_FOLDER):
            return None
        self.has_fired = True
        try:
            _start()
        except Exception as error:
            sys.stderr.write(
                f"session-watchdog: --instrument has no effect in {sys.executable} ({error!r})."
                " It needs Python 3.11 or later.\n"
            )
            return None
        from importlib.util import find_spec

        # This import is already past the place where the SDK has just put its finder.
        return find_spec(name)


class _FallbackFinder:
    """The last import finder. It supplies our SDK and redis-py to a Python that lacks them."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in ("agents_sdk", "redis") or not os.path.isdir(_FOLDER):
            return None
        home = os.readlink(os.path.join(_FOLDER, f"home-of-{name}"))
        return PathFinder.find_spec(name, [home])


def _start() -> None:
    from agents_sdk.lowlevel.program import start

    start(_FOLDER)


def _install() -> None:
    sys.meta_path.insert(0, _Trigger())
    sys.meta_path.append(_FallbackFinder())
    sys.path[:] = [each for each in sys.path if each != _FOLDER]
    # This file has hidden the Python's own, if it has one.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _install()
