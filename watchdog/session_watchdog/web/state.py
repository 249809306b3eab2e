"""What the routes work with: each namespace, its indexes, and the snapshot folder."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import structlog
from aiohttp import web

from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from session_watchdog.control.incidents import find_snapshot
from session_watchdog.domain import places
from session_watchdog.store.client import Namespace, make_client
from session_watchdog.web.callers import Caller, Proxies
from session_watchdog.web.indexes.incidents import IncidentIndex
from session_watchdog.web.indexes.questions import QuestionIndex
from session_watchdog.web.indexes.sessions import SessionIndex
from session_watchdog.web.inputs import Refusal

_LINES_MAX = 1_000

log = structlog.get_logger()


class NamespaceState:
    def __init__(self, namespace: Namespace, snapshot_dir: Path) -> None:
        self.namespace = namespace
        self.incidents = IncidentIndex(namespace)
        self.sessions = SessionIndex(namespace)
        self.questions = QuestionIndex(namespace)
        self._snapshot_dir = snapshot_dir
        self._lines: dict[str, Json | None] = {}

    async def snapshot(self, id: str) -> Json | None:
        return await find_snapshot(self.namespace, self._snapshot_dir, id)

    async def stuck_line(self, ids: Sequence[str]) -> Json | None:
        """The stuck line and its code, from the first of these incidents with a snapshot."""
        for id in ids:
            if id not in self._lines and (snapshot := await self.snapshot(id)):
                if len(self._lines) >= _LINES_MAX:
                    self._lines.clear()
                code = places.stuck_code(snapshot)
                self._lines[id] = {"at": snapshot.get("stuckAt"), "code": code} if code else None
            if id in self._lines:
                return self._lines[id]
        return None

    def log_action(self, request: web.Request, action: str, **facts: object) -> None:
        log.info(action, namespace=self.namespace.name, **facts, **caller(request)._asdict())


class AppState:
    def __init__(
        self, redis: RedisAddress, namespaces: Sequence[str], snapshot_dir: Path, proxies: Proxies
    ) -> None:
        self.redis = redis
        self.proxies = proxies
        self.stopping = asyncio.Event()
        self.namespaces = {
            name: NamespaceState(Namespace(make_client(redis), name), snapshot_dir)
            for name in namespaces
        }


STATE = web.AppKey("site", AppState)


def namespace_of(request: web.Request) -> NamespaceState:
    """The namespace that the request names, or the daemon's first."""
    known = request.app[STATE].namespaces
    name = request.query.get("namespace") or next(iter(known))
    if name not in known:
        served = ", ".join(map(repr, known))
        raise Refusal(404, f"This daemon does not serve the namespace {name!r}, only {served}.")
    return known[name]


def caller(request: web.Request) -> Caller:
    return request.app[STATE].proxies.caller_of(request)
