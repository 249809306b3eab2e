"""Keeps users' text from becoming a mention, a link or markup in a chat."""

import re

from session_watchdog.util.text import cut, printable

# Apprise escapes for the formats that it knows of, but many chats find mentions, links and markup
# in plain text too, and have no escape for it. So these become characters that look like them.
_LOOKALIKES = str.maketrans(
    {
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "[": "\N{FULLWIDTH LEFT SQUARE BRACKET}",
        "]": "\N{FULLWIDTH RIGHT SQUARE BRACKET}",
        "*": "\N{ASTERISK OPERATOR}",
        "`": "\N{MODIFIER LETTER GRAVE ACCENT}",
        "~": "\N{TILDE OPERATOR}",
        "|": "\N{DIVIDES}",
        "&": "\N{FULLWIDTH AMPERSAND}",
    }
)
_ORIGINALS = {ord(lookalike): original for original, lookalike in _LOOKALIKES.items()}
_ORIGINALS |= {ord("\N{DIVISION SLASH}"): ord("/"), ord("\N{FULLWIDTH LOW LINE}"): ord("_")}
# Only one that ends a word can close an emphasis, so `call_model` and `_run` stay as they are.
_CLOSING_UNDERSCORE = re.compile(r"_(?![^\W_])")


def inert(text: object, characters_max: int) -> str:
    """On one line, cut, and with no mention, markup or URL."""
    line = printable(str(text)[: characters_max + 1].replace("\n", " "))
    line = cut(line, characters_max).translate(_LOOKALIKES).replace("://", ":\N{DIVISION SLASH}/")
    return _CLOSING_UNDERSCORE.sub("\N{FULLWIDTH LOW LINE}", line)


def restored(text: str) -> str:
    """Undoes `inert`, for an id that someone has copied from a message."""
    return text.translate(_ORIGINALS)
