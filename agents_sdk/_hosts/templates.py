"""Session options that are checked once and then used for many sessions, chosen by a name."""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from agents_sdk._session.session import Request, Session
from agents_sdk._util import checks
from agents_sdk.wire import ID_BYTES_MAX, derived_id

PATTERNS_MAX = 1_000

ByName = Mapping[str, float | Mapping[str, Any]]
"""For each pattern, an idle limit or a dict of session options."""

_new = object.__new__


class Opener(Protocol):
    """The part of a `Watchdog` that hosts use."""

    _maker: tuple[str, str]

    @property
    def session(self) -> Callable[..., Session]: ...

    def _close(self, is_hasty: bool) -> None: ...


class Template:
    def __init__(
        self, watchdog: Opener, options: Mapping[str, Any], own_labels: Iterable[str]
    ) -> None:
        for name in {"id", "parent"}.intersection(options):
            raise TypeError(f"{name}= cannot be the same for every session. Leave it out.")
        request = watchdog.session(**options)._request
        assert request is not None
        checks.labels({**dict.fromkeys(own_labels, ""), **request.labels})
        request.file, self.package = watchdog._maker
        self.labels = request.labels
        self._fields = vars(request)

    def request(self, id: str, labels: Mapping[str, str]) -> Request:
        request = _new(Request)
        request.__dict__ = self._fields.copy()
        request.id, request.labels = id, labels
        return request


class Templates:
    """An exact name wins, then the first exclusion that matches, then the first pattern."""

    def __init__(
        self,
        watchdog: Opener,
        options: Mapping[str, Any],
        own_labels: Iterable[str],
        argument: str,
        by_name: ByName | None,
        exclude: Iterable[str],
        regex_of: Callable[[str], str],
    ) -> None:
        if by_name is not None and not isinstance(by_name, Mapping):
            raise TypeError(
                f"{argument}={reprlib.repr(by_name)} is not a mapping. Pass a dict from each name"
                " to its idle limit, or to a dict of session options."
            )
        excluded = [exclude] if isinstance(exclude, str) else list(exclude)
        if len(excluded) + len(by_name or ()) > PATTERNS_MAX:
            raise ValueError(
                f"{argument} and exclude take at most {PATTERNS_MAX} names together."
                " Cover several with one `*`."
            )
        self._default = Template(watchdog, options, own_labels)
        chosen: dict[str, Template | None] = dict.fromkeys(excluded)
        for name, given in (by_name or {}).items():
            if not isinstance(given, Mapping):
                given = {"idle": checks.seconds(f"{argument}[{name!r}]", given)}
            labels = {**self._default.labels, **checks.labels(given.get("labels") or {})}
            template = Template(watchdog, {**options, **given, "labels": labels}, own_labels)
            chosen.setdefault(name, template)
        self._exact: dict[str, Template | None] = {}
        self._patterns: list[tuple[re.Pattern[str], Template | None]] = []
        for name, each in chosen.items():
            regex = regex_of(checks.text(f"name in {argument} or exclude", name))
            if regex == re.escape(name):
                self._exact[name] = each
            else:
                self._patterns.append((re.compile(regex, re.DOTALL), each))

    def get(self, name: str) -> Template | None:
        """None for a name that is excluded."""
        if name in self._exact:
            return self._exact[name]
        for pattern, template in self._patterns:
            if pattern.fullmatch(name):
                return template
        return self._default


def fitted(text: str) -> str:
    """As an id or a label. Texts that must be changed for that still differ from each other."""
    if len(text) <= ID_BYTES_MAX and text.isascii():
        return text
    encoded = text.encode(errors="replace")
    if len(encoded) <= ID_BYTES_MAX and encoded.decode() == text:
        return text
    digest = derived_id(ascii(text))
    return f"{encoded[: ID_BYTES_MAX - len(digest) - 1].decode(errors='ignore')}~{digest}"
