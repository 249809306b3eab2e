"""Secrets that stand beside their name: in settings, code, commands, records and sentences."""

import functools
import re
from collections.abc import Callable, Iterator

from agents_sdk._snapshot.secrets.names import NAME_IN_TEXT, is_plain, is_plain_key
from agents_sdk._snapshot.secrets.text import Span, Text

_NAME_CHARACTERS_MAX = 96

# Every telling name holds one of these. A match runs to the end of its word.
_STEMS = [
    (stem, re.compile(rf"{stem}{condition}[^ ]*+"))
    for stem, condition in {
        **dict.fromkeys(("key", "token", "secret", "credential", "cookie", "bearer"), ""),
        **dict.fromkeys(("pwd", "jwt", "dsn", "otp"), ""),
        "pass": "(?!ed|ing)",
        "auth": "(?:orization|(?![a-z]))",
        "sig": "(?:nature|(?![a-z]))",
        "pin": "s?(?![a-z])",
        "connection": "[_ -]?string",
    }.items()
]

# In each pattern below, the last group that matched is the secret.
# A quoted value runs to its own closing quote, past escapes and the other kind of quote.
_QUOTED = (
    r'(?:\\"((?:[^"\\\n]|\\[^"\n])++)|"""((?:[^"]|"(?!""))++)|'
    r"'''((?:[^']|'(?!''))++)"
    r'|"((?:[^"\\\n]|\\.)++)'
    r"|'((?:[^'\\\n]|\\.|'')++)|`([^`\n]++))"
)
# Punctuation ends a bare value only where it also could in a query or a call.
_RUN = r"""(?:[^\s"'&,;)}\\\x1b]++|\\(?!["n]))++"""
_NO_VALUE = r"=|(?:null|None|[Tt]rue|[Ff]alse)(?![^\s,;)}])"
_BARE = rf"(?!{_NO_VALUE})({_RUN}(?:[&,;)}}](?![\w.-]{{1,64}}+[=:]|[.\]]){_RUN})*+)"
# YAML's `|` and `>`: the lines that are indented as far as the first.
_BLOCK = (
    r"[|>][+\d-]{0,2}[ \t]*+(?:#.{0,256}+)?\r?\n\s{0,256}?(?<=\n)"
    r"(?:(?P<indent>[ \t]++)(\S[^\r\n]*+(?:(?:\r?\n)++(?P=indent)[^\r\n]*+)*+)|(\S[^\r\n]*+))"
)
_LIST = r"""\[\s{0,64}+["']([^"'\n]++(?:["'],\s{0,64}+["'][^"'\n]++)*+)"""
_ITEMS = r"\r?\n[ \t]*+- (?![\w-]{1,64}+:\s)([^\r\n]++(?:\r?\n[ \t]*+- [^\r\n]++)*+)"
# What follows on the next line may be a nested key instead.
_GAP = r"[ \t]{0,64}+(?:\r?\n[ \t]{0,64}+(?![\w-]{1,64}+:\s|- ))?"
_VALUE = (
    rf"(?:{_ITEMS}|{_GAP}(?:{_BLOCK}|{_LIST}"
    rf"|(?:(?:[bfrN]|(?:SecretStr)?[(\[]\s{{0,64}}+)(?=[\"']))?+(?:{_QUOTED}|(?![|>]\\n|\{{\s){_BARE})))"
)
_IS = r"""\\?["']?\]?(?:: \w{1,16}(?= =))?+\s{0,64}+(?:=>|[:?]=|[:=\uff1a])"""
_SCHEME = r"(?i:basic|bearer|token|digest|api-?key|key|bot|negotiate|ntlm|oauth)"

_ASSIGNED = re.compile(_IS + _VALUE)
_AUTHORIZATION = re.compile(
    rf"""{_IS}\s{{0,8}}+\\?["']?"""
    rf"""(?:{_SCHEME}\s{{1,8}}+([^\s"'\\]++)|([A-Za-z]{{2,12}} [^\s"'\\]++))"""
)
_BEARER = re.compile(r"\s{1,8}+([\w.~+/=-]{6,}+)")
_COOKIES = re.compile(r""":\s{0,8}+([^\r\n"']++)""")
_USER_AND_PASSWORD = re.compile(rf"{_IS}\s?\w{{0,32}}+[(\[][^,\n]{{1,128}}+,\s?{_QUOTED}")
# In YAML and INI, a password of several words needs no quotes.
_WORDS = re.compile(r"""(?::| =) ++([^\s"'=|>(\[{,]++(?: [^\s"'=#:(,]++)++)(?= #|\r?\n|\Z)""")
_ARGUMENT = re.compile(rf"[ \t]{{1,64}}+(?!-)(?:{_QUOTED}|(\S++))")
_LITERAL = re.compile(rf"[ \t]{{1,8}}+[EN]?{_QUOTED}")
_NEXT_ITEM = re.compile(rf"""["'],\s?b?{_QUOTED}""")
_ELEMENT = re.compile(
    r"(?: [^<>\n]{1,128}+)?>\s{0,64}+(?:<!\[CDATA\[)?+([^<\n]{1,512}+)\s{0,64}+</"
)
_GIVEN = re.compile(r""" (?:provided|given|supplied): ["']?([^\s"'\\]*[^\s"'\\.,;)])""")
_MENTIONED = re.compile(
    r"(?i:(?: (?:for|of)(?: [^\s:]{1,64}+){1,2}?(?=:| is ))?"
    r"(?: (?:is|was|provided|given|supplied|used|received|sent|value|set|changed|to|now)\b){0,3})"
    r"""(?:(?::| ++\|)?[ \t]{1,64}+["'`]?|\(["'])(?![\w.-]{1,64}+=[^\s=])"""
    r"""([^\s"'`\\]{5,}[^\s"'`\\.,;:)])"""
)

# A record that has the name in one field and the secret in another, as Kubernetes and AWS write.
_LABEL = r"""(?i:name|key)["']?(?:\s{0,8}+[:=>]\s{0,8}+| )["']?"""
_LABEL_BEFORE = re.compile(rf"{_LABEL}[\w./:-]*+\Z")
_VALUE_FIELD = re.compile(
    r"""["']?[,\s<](?:(?!\n\s*+- |(?<!/)(?i:name)\b)[^{}()]){0,160}?"""
    rf"""(?:(?i:value)(?:{_IS}|>(?=[^<]{{1,4096}}+</)|(?<=--value) ))"""
)
_FIELD_VALUE = re.compile(rf"(?<=>)([^<]++)|{_VALUE}")
_VALUE_FIRST = re.compile(
    rf"""(?:[{{(]\s{{0,64}}+|- )["']?(?i:value){_IS} ?(?:{_QUOTED}|(\S++))["']?,?\s*+["']?"""
    rf"{_LABEL}[\w./:-]*+\Z"
)
_VALUE_FIRST_CHARACTERS_MAX = 1024

_PASSWORD = re.compile(r"(?i)pass(?:word|wd|phrase)$")
_IN_SENTENCES = re.compile(r"(?i)(?:pass(?:word|wd|phrase)|secret|token|credentials?|.key)$|_")
_KINDS_OF_KEY = (
    "api ", "access ", "private ", "secret ", "signing ", "encryption ", "account ", "license ",
    "subscription ",
)  # fmt: skip
# As often as a secret, these name a field, a file or a function.
_DOUBTFUL = ("keys", "parameterkey")
_BEFORE_VALUES = "\\\"'] \t:=?\uff1a"
_DECLARES = ("ENV ", "ARG ", "setenv ", "SetEnv ", "setx ", "set ", "set -x ", "set -gx ")

_Rule = Callable[[Text, int, int], Span | None]
"""Gets where a name starts and ends."""


def spans(text: Text) -> Iterator[Span]:
    (whole, words, lower), done = text, 0
    ends = {found.end() for stem, each in _STEMS if stem in lower for found in each.finditer(lower)}
    for end in sorted(ends):
        if end < done:
            continue
        first = end - _NAME_CHARACTERS_MAX if end > _NAME_CHARACTERS_MAX else 0
        start = lower.rfind(" ", first, end) + 1 or first
        name = words[start:end]
        if name in ("key", "Key") and (
            whole.endswith(("?", "&"), 0, start) or lower.endswith(_KINDS_OF_KEY, 0, start)
        ):
            name = "api_key"
        for rule in _rules_for(name, whole[end : end + 1]):
            if span := rule(text, start, end):
                done = max(span[1], done)
                yield span
                break


@functools.lru_cache(maxsize=1024)
def _rules_for(name: str, following: str) -> tuple[_Rule, ...]:
    """Those that suit this name and the character after it. The first to find a secret decides."""
    lower = name.lower()
    if lower == "bearer":
        rules = [(True, " \t\n", _after(_BEARER))]
    elif lower == "key" and name != "KEY":
        rules = [(True, _BEFORE_VALUES, _bare_key)]
    elif lower in _DOUBTFUL:
        rules = [(True, _BEFORE_VALUES, _unless_plain(_after(_ASSIGNED)))]
    # The word `string` is only ever found after `connection`.
    elif NAME_IN_TEXT.search(name) or lower == "string":
        is_password = bool(_PASSWORD.search(name))
        is_option = name[0] == "-" or lower in ("requirepass", "masterauth")
        is_mentioned = bool(_IN_SENTENCES.search(name)) or name == "AUTH"
        rules = [
            (lower.endswith("authorization"), _BEFORE_VALUES, _after(_AUTHORIZATION)),
            (lower.endswith("cookie"), ":", _after(_COOKIES)),
            (lower.endswith("auth"), _BEFORE_VALUES, _after(_USER_AND_PASSWORD)),
            (is_password, ": ", _whole_line),
            (True, _BEFORE_VALUES, _after(_ASSIGNED)),
            (True, "\"', \r\n<", _record),
            (True, "\"'", _next_item),
            (True, "> ", _element),
            (is_option, " \t", _after(_ARGUMENT)),
            ("_" in name or name.isupper(), " \t", _declared),
            (is_password, " \t", _after(_LITERAL)),
            (is_mentioned, " ", _after(_GIVEN)),
            (is_mentioned, " \t(", _unless_plain(_after(_MENTIONED))),
        ]
    else:
        rules = []
    return tuple(rule for suits, starts, rule in rules if suits and following in starts)


def _secret_of(found: re.Match[str] | None) -> Span | None:
    return found.span(found.lastindex or 0) if found else None


def _after(pattern: re.Pattern[str]) -> _Rule:
    return lambda text, _, end: _secret_of(pattern.match(text.whole, end))


def _unless_plain(rule: _Rule) -> _Rule:
    def doubting(text: Text, start: int, end: int) -> Span | None:
        span = rule(text, start, end)
        return None if span is None or is_plain(text.whole[span[0] : span[1]]) else span

    return doubting


def _bare_key(text: Text, _: int, end: int) -> Span | None:
    if (span := _secret_of(_ASSIGNED.match(text.whole, end))) is None:
        return None
    value = text.whole[span[0] : span[1]]
    if not is_plain(value):
        return None if is_plain_key(value) else span
    if not text.whole.endswith(('"', "'"), 0, span[0]) or is_plain_key(value):
        return None
    is_label = NAME_IN_TEXT.search(value) and _record(text, *span)
    return None if is_label else span


def _before(text: Text, start: int) -> str:
    return text.whole[max(start - 32, 0) : start]


def _whole_line(text: Text, start: int, end: int) -> Span | None:
    if _before(text, start).rpartition("\n")[2].strip(" \t-"):
        return None
    return _secret_of(_WORDS.match(text.whole, end))


def _declared(text: Text, start: int, end: int) -> Span | None:
    """`ENV API_KEY ...` in a Dockerfile, and its like in shells."""
    is_declared = _before(text, start).endswith(_DECLARES)
    return _secret_of(_ARGUMENT.match(text.whole, end)) if is_declared else None


def _next_item(text: Text, start: int, end: int) -> Span | None:
    """A header pair, a list of arguments, or the default of a `getenv`."""
    found = _NEXT_ITEM.match(text.whole, end)
    if found and (
        text.whole[start] == "-" or _before(text, start).rstrip("b\"'").endswith(("(", "["))
    ):
        return _secret_of(found)
    return None


def _element(text: Text, start: int, end: int) -> Span | None:
    is_tag = text.whole.startswith(">", end) or text.whole.endswith(("<", ":"), 0, start)
    if not is_tag or text.whole.endswith("/", 0, start):
        return None
    return _secret_of(_ELEMENT.match(text.whole, end))


def _record(text: Text, start: int, end: int) -> Span | None:
    first = max(start - _NAME_CHARACTERS_MAX, 0)
    before = text.lower[first:start]
    if ("name" not in before and "key" not in before) or not _LABEL_BEFORE.search(
        text.whole, first, start
    ):
        return None
    first = max(start - _VALUE_FIRST_CHARACTERS_MAX, 0)
    if (value := text.lower.rfind("value", first, start)) >= 0 and (
        found := _VALUE_FIRST.search(text.whole, max(value - 66, 0), start)
    ):
        return _secret_of(found)
    field = _VALUE_FIELD.match(text.whole, end)
    return _secret_of(_FIELD_VALUE.match(text.whole, field.end())) if field else None
