"""A middleware's arguments, and the id that they give each request."""

import logging
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agents_sdk._hosts.templates import ByName, Opener, Template, Templates, fitted
from agents_sdk._hosts.web import frameworks, routes
from agents_sdk._session.session import Request
from agents_sdk._util import checks

ID_HEADER = "x-request-id"

IdSource = str | Callable[[Any], object] | None

_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_PLAIN_ID = re.compile(r"[!-~]{1,256}")


class Requests:
    def __init__(
        self,
        watchdog: Opener,
        id: IdSource,
        by_route: ByName | None,
        exclude: Iterable[str],
        background: float | None,
        options: Mapping[str, Any],
    ) -> None:
        if not hasattr(watchdog, "_maker"):
            raise TypeError(
                f"watchdog={reprlib.repr(watchdog)} is not a Watchdog. Pass Watchdog(service=...)."
            )
        self.header = self._id_of = None
        if isinstance(id, str):
            if not _HEADER_NAME.fullmatch(id):
                raise ValueError(
                    f"id={reprlib.repr(id)} is not the name of a header. Give one such as"
                    f" {ID_HEADER!r}, a function, or None for random ids."
                )
            self.header = id.lower()
        elif id is not None:
            checks.function("id", id)
            self._id_of = id
        self.background = None if background is None else checks.seconds("background", background)
        self.templates = Templates(
            watchdog, options, routes.LABELS, "routes", by_route, exclude, routes.regex_of
        )
        self._has_complained = False
        frameworks.hook()

    def request(
        self, template: Template, labels: Mapping[str, str], header: str | None, source: Any
    ) -> Request:
        """`source` is the scope or the environ."""
        if header is not None and _PLAIN_ID.fullmatch(header):
            request = template.request(header, labels)
            request.is_id_foreign = True
        elif self._id_of is not None and (chosen := self._chosen_id(self._id_of, source)):
            request = template.request(chosen, labels)
            request.is_id_generated = False
        else:
            request = template.request(os.urandom(8).hex(), labels)
        return request

    def _chosen_id(self, id_of: Callable[[Any], object], source: Any) -> str | None:
        try:
            chosen = id_of(source)
            if isinstance(chosen, bytes):
                chosen = chosen.decode(errors="surrogateescape")
            return None if chosen is None else fitted(str(chosen))
        except Exception:
            if not self._has_complained:
                self._has_complained = True
                logging.getLogger("agents_sdk").exception(
                    "WatchdogMiddleware's id function failed, so such requests get random ids."
                    " Let it return None for a request that has no id."
                )
            return None
