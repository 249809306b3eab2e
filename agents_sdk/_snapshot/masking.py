"""Masks secrets, by the name they stand under and by their shape.

Every pattern takes linear time: repeats are bounded, or possessive and anchored at a word's start.
"""

import functools
import re

MASK = "[masked]"

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pwd|auth|pin|otp|sig|dsn)|secret"
    r"|(?:api|access|private|secret|signing|encryption|account|subscription|license)[_ -]?key"
    r"|[_?&-]key|token|authorization|credential|cookie|signature|connection[_ -]?string)"
)
# `tokens` is a count, and `token_limit` is a setting, so a name must end with the telling word.
_SECRET_KEY = re.compile(
    rf"(?i){_SECRET_NAME}(?:[_-]?(?:id|value|hash|header|b64|\d+))?$"
    r"|password|passwd|secret(?!ar)|credential|cookie|(?:api|private|access)[_ -]?key"
    r"|(?:access|auth|refresh|bearer|api)[_ -]?token"
)
_SHAPES = [
    (
        r"-----BEGIN [A-Z0-9 ]{0,32}PRIVATE KEY[A-Z ]{0,8}-----"
        r"(?s:.*?)(?:-----END [A-Z0-9 ]{0,48}-----|\Z)",
        MASK,
    ),
    (r"(://[^\s/:@]{0,256}+:)(?!\d{1,5}(?:[/?#\s]|\Z))[^\s\"']{1,512}@", rf"\1{MASK}@"),
    (r"(?i)\b(bearer\s{1,8})[\w.~+/=-]{6,}+", rf"\1{MASK}"),
    (
        r"(?i)(authorization[\"']?\s{0,8}[:=]\s{0,8}[\"']?(?:basic|token|digest)\s{1,8})[^\s\"']++",
        rf"\1{MASK}",
    ),
    (r"\b(Basic )(?=[A-Za-z+/]{0,64}[0-9=])[A-Za-z0-9+/]{12,}+={0,2}", rf"\1{MASK}"),
    (
        r"(?<![\w-])(?:"
        r"(?:sk|pk|rk)[-_][\w-]{16,}+"
        r"|(?:gh[pousr]_|github_pat_|glpat-|hf_|gsk_|xai-|pplx-|r8_|npm_|pypi-|lsv2_|whsec_|tvly-)[\w-]{16,}+"
        r"|xox[abeprs]-[\w-]{10,}+"
        r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
        r"|AIza[\w-]{30,}+"
        r"|ya29\.[\w.-]{20,}+"
        r"|eyJ[\w-]{6,}+\.[\w-]{6,}+\.[\w-]*+"
        r")",
        MASK,
    ),
    (r"(?i)(cookie:\s{0,8})[^\n\"']++", rf"\1{MASK}"),
    (
        rf"(?i)({_SECRET_NAME}s?(?<!tokens)\\?[\"']?\]?(?:: \w{{1,16}}(?= =))?+"
        r"\s{0,8}[:=]\s{0,8}(?:[bfr](?=[\"']))?)"
        r"(?:(\\?[\"'])[^\"'\n]++|(?!\[masked|(?:bearer|basic|token|digest)\s|=)[^\s\"'&,;)}]++)",
        rf"\1\2{MASK}",
    ),
    (rf"(?i)((?<!\S)--?[\w-]{{0,32}}?{_SECRET_NAME}\s{{1,8}})(?!-)\S++", rf"\1{MASK}"),
    (r"((?<!\S)(?:-u|--user)\s{1,8}[^\s:]{1,128}+:)\S++", rf"\1{MASK}"),
]
_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _SHAPES]


def is_secret_key(key: str) -> bool:
    return _SECRET_KEY.search(key) is not None


def masked(text: str) -> str:
    for pattern, replacement in _PATTERNS:
        text = pattern.sub(replacement, text)
    return text


def shown(text: str, characters_max: int) -> str:
    """Masked, valid UTF-8, and cut to size with the cut marked."""
    # Masking reads past the cut, so that a secret which straddles it still has its shape.
    head = masked(text[: characters_max + 1024]).encode(errors="replace").decode()
    if len(head) <= characters_max and len(text) <= characters_max + 1024:
        return head
    return f"{head[:characters_max]}…[cut from {len(text)} characters]"


@functools.lru_cache(maxsize=4096)
def _shown_short(text: str) -> str:
    return shown(text, 256)


def shown_name(text: str) -> str:
    """A step's name, a label or a line of code. These come back often, so they are cached."""
    return _shown_short(text) if len(text) <= 512 else shown(text, 256)
