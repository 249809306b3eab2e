"""The secrets in this process's environment, which are masked wherever they stand."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from agents_sdk._snapshot.secrets import named, shapes
from agents_sdk._snapshot.secrets.names import NAME_IN_TEXT, is_plain, is_secret_key
from agents_sdk._snapshot.secrets.text import Span, Text

KNOWN_MAX = 256
CHARACTERS_MIN = 6
# A text may have been cut inside a long secret, so that is recognised by its start.
_START_CHARACTERS = 256

# These say where a secret is, or how it is used.
_SETTING = re.compile(
    r"(?i)^(?:OLD)?PWD$|_(?:file|path|dir|url|uri|endpoint|host|domain|name|user|username|type|mode"
    r"|method|backend|provider|store|helper|header|prefix|region|algorithm|ttl|timeout|seconds)$"
)
# Masking these would hide a common word everywhere, and so give it away.
_STAND_INS = (
    "password", "secret", "postgres", "default", "example", "changeme", "enabled", "disabled",
    "required", "optional", "testing", "localhost", "bearer", "ollama", "unused",
)  # fmt: skip


class Known:
    """Never changed, so it can be part of a cache's key."""

    def __init__(self, values: tuple[str, ...] = ()) -> None:
        self.values = values
        self._sought = [(each[:_START_CHARACTERS], len(each), _is_word(each)) for each in values]

    def spans(self, text: str) -> Iterator[Span]:
        for start, size, is_word in self._sought:
            at = text.find(start)
            while at >= 0:
                end = min(at + size, len(text))
                if not (is_word and (text[at - 1 : at].isalnum() or text[end : end + 1].isalnum())):
                    yield at, end
                at = text.find(start, end)


def _is_word(value: str) -> bool:
    """One that may also be a part of a longer, harmless word or number."""
    return len(value) < 12 and (value.isalpha() or value.isdigit())


def _secrets_of(name: str, value: str) -> Iterator[str]:
    is_path = value.startswith(("/", "~/", "./")) and is_plain(value)
    is_secret = is_secret_key(name) or NAME_IN_TEXT.search(name) or name.upper().endswith("_PAT")
    if is_secret and not is_path and not _SETTING.search(name):
        yield value.strip()
    # The password inside a URL, a connection string or a document.
    text = Text.of(value)
    parts = [value[start:end] for start, end in shapes.spans(text)]
    named_parts = (value[start:end] for start, end in named.spans(text))
    yield from (*parts, *(each for each in named_parts if not is_plain(each)))


_last: tuple[Mapping[Any, Any], Known] = {}, Known()


def known_secrets() -> Known:
    """Follows changes to the environment. What has left it is still a secret."""
    global _last
    # Comparing the raw mapping takes a microsecond, and decoding it a hundred.
    raw = getattr(os.environ, "_data", os.environ)
    seen, known = _last
    if raw != seen:
        now = raw.copy()
        found = [
            secret
            for name, value in now.items()
            for secret in _secrets_of(os.fsdecode(name), os.fsdecode(value))
            if len(secret) >= CHARACTERS_MIN and secret.lower() not in _STAND_INS
        ]
        if not set(found) <= set(known.values):
            known = Known(tuple(dict.fromkeys([*found, *known.values]))[:KNOWN_MAX])
        _last = now, known
    return known
