"""Replaces secrets with a mark, and cuts text to size."""

import functools
from collections.abc import Iterable

from agents_sdk._snapshot.secrets import secret_spans
from agents_sdk._snapshot.secrets.environment import Known, known_secrets
from agents_sdk._snapshot.secrets.names import is_secret_key
from agents_sdk._snapshot.secrets.text import Span

__all__ = ["MASK", "is_secret_key", "masked", "secrets_in", "shown", "shown_name", "with_masks"]

MASK = "[masked]"

# A program may take its secrets out of the environment once it has read them.
known_secrets()


def secrets_in(text: str) -> list[Span]:
    """In order, and apart from each other."""
    return secret_spans(text, known_secrets())


def with_masks(text: str, secrets: Iterable[Span]) -> str:
    parts, at = [], 0
    for start, end in secrets:
        parts.append(text[at:start])
        at = end
    return MASK.join([*parts, text[at:]])


def masked(text: str) -> str:
    return with_masks(text, secrets_in(text))


def shown(text: str, characters_max: int, size: int | None = None) -> str:
    """Masked, valid UTF-8, and cut to size with the cut marked. `size` is that of the whole, if
    `text` is only its start."""
    # Masking reads past the cut, so that a secret which straddles it still has its shape.
    head = masked(text[: characters_max + 1024]).encode(errors="replace").decode()
    if len(head) <= characters_max and len(text) <= characters_max + 1024:
        return head
    return f"{head[:characters_max]}…[cut from {size or len(text)} characters]"


@functools.lru_cache(maxsize=4096)
def _shown_short(text: str, _: Known) -> str:
    return shown(text, 256)


def shown_name(text: str) -> str:
    """A step's name, a label or a line of code. These come back often, so they are cached."""
    return _shown_short(text, known_secrets()) if len(text) <= 512 else shown(text, 256)
