"""Makes a tool's output fit for a model's context: no secrets, and only the parts that tell."""

import itertools
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator

from agents_sdk._snapshot.masking import secrets_in, with_masks
from agents_sdk._snapshot.secrets import merged
from agents_sdk._util import checks
from agents_sdk.wire import checked_name

BYTES_DEFAULT = 4096
BYTES_MIN = 64
KEYWORDS_MAX = 32
WINDOWS_MAX = 32
# How far masking reads on each side of a cut. An 8192-bit private key takes 6.4 KB, and a JWT has
# its shape only from its second dot on.
SECRET_CHARACTERS_MAX = 16_384
_WINDOW_CHARACTERS = 400
# Searching and masking hold the GIL, which the keeper needs, so they work in pieces.
_CHUNK = 1 << 18

_Span = tuple[int, int]


def mask_secrets(output: str | bytes) -> str:
    """Masks what a snapshot masks."""
    text, start, size = _text_of(output), 0, _CHUNK
    secrets: list[_Span] = []
    while start < len(text):
        end = start + size
        found = _secrets_around(text, start, end)
        if found and end + SECRET_CHARACTERS_MAX <= found[-1][1] < len(text):
            size *= 2  # The last one may go on past what was read.
        else:
            secrets += found
            start, size = end, _CHUNK
    return with_masks(text, merged(secrets))


def trim_output(
    output: str | bytes,
    limit: int = BYTES_DEFAULT,
    *,
    keywords: str | Iterable[str] = (),
    mask: bool = True,
) -> str:
    """At most `limit` bytes of UTF-8: the head, the tail and windows around `keywords`.

    Keywords are plain text, in any case. Each cut is marked, and secrets are masked.
    """
    text, words = _text_of(output), _checked_keywords(keywords)
    checks.count("limit", limit, BYTES_MIN)
    if len(text) <= limit and len(whole := _utf8(mask_secrets(text) if mask else text)) <= limit:
        return whole.decode()
    limit = int(limit)
    hits = _hits(text, words, limit)
    room, kept = min(limit, len(text)), b""
    # Wide characters and masks both take more bytes than they had characters. Sizing without
    # masks comes first, since it is cheap.
    for read in (_plain, _masked_in_context) if mask else (_plain,):
        while len(kept := _joined(text, _spans(len(text), hits, room), read)) > limit:
            room = room * limit // len(kept) - limit // 200
    return kept.decode()


def _text_of(output: str | bytes) -> str:
    if isinstance(output, bytes | bytearray):
        return output.decode(errors="replace")
    if not isinstance(output, str):
        raise TypeError(
            f"The output {reprlib.repr(output)} is not text. Pass str or bytes, as from json.dumps."
        )
    return output


def _checked_keywords(keywords: str | Iterable[str]) -> list[str]:
    given = [keywords] if isinstance(keywords, str) else list(keywords)
    if len(given) > KEYWORDS_MAX:
        raise ValueError(f"{len(given)} keywords are too many. Give at most {KEYWORDS_MAX}.")
    return [checked_name("keyword", each) for each in given]


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _hits(text: str, words: list[str], limit: int) -> list[_Span]:
    """The keywords take turns, so that a common one does not crowd out a rare one."""
    usual = limit // (2 * _WINDOW_CHARACTERS)
    most = min(max(usual, len(words)), limit // (2 * BYTES_MIN), WINDOWS_MAX)
    turns = itertools.zip_longest(*(_occurrences(text, word, limit // 4) for word in words))
    return list(itertools.islice((hit for turn in turns for hit in turn if hit), most))


def _occurrences(text: str, word: str, head: int) -> Iterator[_Span]:
    """The first, and then those that neither the head nor the window before would show."""
    pattern, folded, at = re.compile(re.escape(word), re.IGNORECASE), word.casefold(), 0
    while at < len(text):
        end = at + _CHUNK + len(word)
        # The first test is much the faster, but folding may shift positions.
        if folded in text[at:end].casefold() and (found := pattern.search(text, at, end)):
            yield found.span()
            at = max(found.end() + _WINDOW_CHARACTERS // 2, head)
        else:
            at += _CHUNK


def _spans(size: int, hits: list[_Span], room: int) -> list[_Span]:
    """Windows get up to half of `room` characters. The head and the tail share the rest."""
    room = max(room, 0)
    width = min(room // (2 * len(hits)), _WINDOW_CHARACTERS) if hits else 0
    edge = (room - width * len(hits)) // 2
    starts = (max((start + end - width) // 2, 0) for start, end in hits)
    kept = [(0, edge)]
    for start, end in sorted(
        [*((at, min(at + width, size)) for at in starts), (size - edge, size)]
    ):
        if start <= kept[-1][1]:
            kept[-1] = kept[-1][0], max(kept[-1][1], end)
        else:
            kept.append((start, end))
    return kept


def _joined(text: str, spans: list[_Span], read: Callable[[str, int, int], str]) -> bytes:
    parts, at = [], 0
    for start, end in spans:
        if start > at:
            parts.append(f"\n[… {start - at} characters cut …]\n")
        parts.append(read(text, start, end))
        at = end
    return _utf8("".join(parts))


def _plain(text: str, start: int, end: int) -> str:
    return text[start:end]


def _masked_in_context(text: str, start: int, end: int) -> str:
    found = _secrets_around(text, start, end) if start < end else []
    return with_masks(text[start:end], ((max(at - start, 0), to - start) for at, to in found))


def _secrets_around(text: str, start: int, end: int) -> list[_Span]:
    """Those that reach into this part. A cut may fall inside one, or between it and its name."""
    first = max(start - SECRET_CHARACTERS_MAX, 0)
    found = secrets_in(text[first : end + SECRET_CHARACTERS_MAX])
    return [(first + at, first + to) for at, to in found if first + at < end and first + to > start]
