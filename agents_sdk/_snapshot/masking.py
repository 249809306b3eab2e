"""Masks secrets, by the name they stand under and by their shape.

Every pattern takes linear time: repeats are bounded, or possessive and anchored at a word's start.
"""

import functools
import re

MASK = "[masked]"

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pwd|auth|pin|otp|sig|dsn|jwt)|secret"
    r"|(?-i:(?<=[a-z])(?:Pass|Pwd|Key|Jwt))"
    r"|(?:api|access|private|secret|signing|encryption|account|subscription|license)[_ -]?key"
    r"|[_?&-]key|token|authorization|credential|cookie|signature|connection[_ -]?string)"
)
# Unlike the others, these tell in the middle of a name too, as in `API_KEY_2`.
_SECRET_STEM = r"(?:password|passwd|(?:api|secret|private)_?key|(?-i:SECRET|TOKEN))_\w{1,32}+"
# A quoted value runs to its own closing quote, past escapes and the other kind of quote.
_QUOTED = (
    r"(?:(?P<escaped>\\\")[^\"\n]++"
    r"|(?P<double>\"{3}|\")(?:[^\"\\\n]|\\.)++"
    r"|(?P<single>'{3}|')(?:[^'\\\n]|\\.)++)"
)
_QUOTE = r"\g<escaped>\g<double>\g<single>"
# `tokens` is a count, and `token_limit` is a setting, so a name must end with the telling word.
_SECRET_KEY = re.compile(
    rf"(?i){_SECRET_NAME}(?:[_-]?(?:id|value|hash|header|b64|\d+))?$"
    r"|password|passwd|secret(?!ar)|credential|cookie|(?:api|private|access)[_ -]?key"
    r"|(?:access|auth|refresh|bearer|api)[_ -]?token|^bearer$"
)
_SCHEME = r"(?:basic|bearer|token|digest|api-?key|key|bot|negotiate|ntlm|oauth)"
_SHAPES = [
    (
        r"-----BEGIN [A-Z0-9 ]{0,32}PRIVATE KEY[A-Z ]{0,8}-----"
        r"(?s:.*?)(?:-----END [A-Z0-9 ]{0,48}-----|\Z)",
        MASK,
    ),
    (r"(://[^\s/:@]{0,256}+:)(?!\d{1,5}(?:[/?#\s']|\Z))[^\s\"]{1,512}@", rf"\1{MASK}@"),
    # A token often stands in a URL as the user's name.
    (r"(://)[\w-]{24,256}+(?=(?::\[masked\]|:)?@)", rf"\1{MASK}"),
    (
        r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)"
        r"[\w:/-]++",
        rf"\1{MASK}",
    ),
    (r"(?i)\b(bearer\s{1,8})[\w.~+/=-]{6,}+", rf"\1{MASK}"),
    (
        rf"(?i)(authorization[\"']?\s{{0,8}}[:=]\s{{0,8}}[\"']?{_SCHEME}\s{{1,8}})[^\s\"']++",
        rf"\1{MASK}",
    ),
    (r"\b(Basic )(?=[A-Za-z+/]{0,64}[0-9=])[A-Za-z0-9+/]{12,}+={0,2}", rf"\1{MASK}"),
    (
        r"(?:(?<![\w-])|(?<=\\[nt]))(?:"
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
    # The password of `auth=("ann", "...")`, which the next pattern would take for the value.
    (rf"(?i)(auth[\"']?\s?[:=]\s?[(\[][^,\n]{{1,128}}+,\s?){_QUOTED}", rf"\1{_QUOTE}{MASK}"),
    (
        rf"(?i)((?:{_SECRET_STEM}|{_SECRET_NAME}s?(?<!tokens))\\?[\"']?\]?(?:: \w{{1,16}}(?= =))?+"
        r"\s{0,8}+(?:=>|:=|[:=])\s{0,8}+(?:(?:[bfr]|(?:SecretStr)?[(\[])(?=[\"']))?)"
        rf"(?:{_QUOTED}|(?!\[masked|{_SCHEME}\s\[masked|=)[^\s\"'&,;)}}]++)",
        rf"\1{_QUOTE}{MASK}",
    ),
    # A name and its value side by side: a header pair, a list of arguments, a `getenv` default.
    (
        rf"(?i)((?:[(\[]|\s(?=[\"']-))[\"'][\w-]{{0,64}}?{_SECRET_NAME}[\"'],\s?b?){_QUOTED}",
        rf"\1{_QUOTE}{MASK}",
    ),
    (rf"(?i)({_SECRET_NAME}>)[^<\n]{{1,512}}+(?=</)", rf"\1{MASK}"),
    (rf"(?i)((?<!\S)--?[\w-]{{0,32}}?{_SECRET_NAME}\s{{1,8}})(?!-)\S++", rf"\1{MASK}"),
    (r"((?<!\S)(?:-u\s{0,8}|--user[=\s]\s{0,8})[^\s:]{1,128}+:)\S++", rf"\1{MASK}"),
    # Programs whose password has a flag of one letter.
    (
        r"(\b(?:(?:mysql|mariadb)[\w-]{0,8}+\s(?:\S{1,128}+\s){0,16}?-p"
        r"|sshpass\s-p\s?|(?:redis|valkey)-cli\s(?:\S{1,128}+\s){0,16}?-a\s))\S++",
        rf"\1{MASK}",
    ),
]
_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _SHAPES]
# Looking for names is most of the cost, and `note` pays it in the caller's thread.
_NAMELESS = [each for each in _PATTERNS if _SECRET_NAME not in each[0].pattern]
_PARTS_OF_NAMES = (
    "auth", "connection", "cookie", "credential", "dsn", "jwt", "key", "otp", "pass", "pin", "pwd",
    "secret", "sig", "token",
)  # fmt: skip


def is_secret_key(key: str) -> bool:
    return _SECRET_KEY.search(key) is not None


def masked(text: str) -> str:
    lower = text.lower()
    may_name = any(part in lower for part in _PARTS_OF_NAMES)
    for pattern, replacement in _PATTERNS if may_name else _NAMELESS:
        text = pattern.sub(replacement, text)
    return text


def shown(text: str, characters_max: int, size: int | None = None) -> str:
    """Masked, valid UTF-8, and cut to size with the cut marked. `size` is that of the whole, if
    `text` is only its start."""
    # Masking reads past the cut, so that a secret which straddles it still has its shape.
    head = masked(text[: characters_max + 1024]).encode(errors="replace").decode()
    if len(head) <= characters_max and len(text) <= characters_max + 1024:
        return head
    return f"{head[:characters_max]}…[cut from {size or len(text)} characters]"


@functools.lru_cache(maxsize=4096)
def _shown_short(text: str) -> str:
    return shown(text, 256)


def shown_name(text: str) -> str:
    """A step's name, a label or a line of code. These come back often, so they are cached."""
    return _shown_short(text) if len(text) <= 512 else shown(text, 256)
