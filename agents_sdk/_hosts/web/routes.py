"""The route of a request, such as `/chats/{id}`, which its framework finds only after we begin."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agents_sdk._hosts.templates import fitted

LABELS = "route", "method"

_METHODS = {
    "CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE",
    "WEBSOCKET",
}  # fmt: skip
_PARAMETER = re.compile(r"(\*|\{[^{}]+\}|<[^<>]+>)")


def regex_of(route: str) -> str:
    """A parameter, as Starlette, Flask or Django writes it, matches one segment of a path."""
    if not route.startswith(("/", "*")):
        raise ValueError(f"The route {route!r} would match no request. Begin it with a slash.")
    parts = _PARAMETER.split(route)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (".*" if _spans_segments(each) else "[^/]+" for each in parts[1::2])
    return "".join(parts)


def _spans_segments(parameter: str) -> bool:
    return parameter == "*" or parameter.endswith(":path}") or parameter.startswith("<path:")


class RequestLabels(Mapping[str, str]):
    """Looks for the route whenever any thread reads it. Until there is one, it is the path."""

    __slots__ = ("_find", "_given", "_method", "_root", "_source", "route")

    def __init__(
        self,
        given: Mapping[str, str],
        method: str,
        path: str,
        find: Callable[[Any, str], str | None],
        source: Any,
        root: str,
    ) -> None:
        self._given, self._method, self.route = given, method, path
        self._find, self._source, self._root = find, source, root

    def look(self) -> None:
        if (source := self._source) is not None:
            try:  # noqa: SIM105 - this runs for each request, and `suppress` is slow
                self.route = self._find(source, self._root) or self.route
            except (AttributeError, TypeError):  # Another framework's, under the same key.
                pass

    def settle(self) -> None:
        """The run may be kept for a long time, and must not keep the request."""
        self.look()
        self._source = None

    def __getitem__(self, key: str) -> str:
        if key in self._given or key not in LABELS:
            return self._given[key]
        if key == "method":
            return self._method if self._method in _METHODS else "OTHER"
        self.look()
        return fitted(self.route)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*LABELS, *self._given]))

    def __len__(self) -> int:
        return len({*LABELS, *self._given})


def asgi_route(scope: Mapping[str, Any], root: str) -> str | None:
    """Starlette's or FastAPI's. A mount adds its own path to `root_path`."""
    if (route := scope.get("route")) is None:
        return None
    # FastAPI keeps the prefix of an included router apart from the route.
    if "fastapi" in scope:
        included = scope["fastapi"].get("effective_route_context")
        if included is not None and included.original_route is route and included.path:
            route = included
    mounts: str = scope.get("root_path", "")[len(root) :]
    return mounts + ("/*" if hasattr(route, "routes") else route.path)


def wsgi_route(environ: Mapping[str, Any], root: str) -> str | None:
    """Flask's, for as long as its request lasts."""
    rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
    return None if rule is None else environ.get("SCRIPT_NAME", "")[len(root) :] + rule.rule
