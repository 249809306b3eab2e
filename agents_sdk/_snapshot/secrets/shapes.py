"""Secrets that need no name: well-known keys, and passwords in URLs, commands and statements."""

import re
from collections.abc import Iterator

from agents_sdk._snapshot.secrets.text import Span, Text

# In each pattern, the one group that matched is the secret.
_ARGUMENT = r"""(?:"([^"\n]++)|'([^'\n]++)|(\S++))"""
_OTHER_ARGUMENTS = r"(?:\S{1,128}+\s){0,16}?"
_NETRC = rf"(?:(?:login|account|port)\s++\S{{1,256}}+\s++){{0,3}}password\s++{_ARGUMENT}"

_PREFIXED_KEY = re.compile(
    r" (?=[^ ]{15})((?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|hf_|gsk_|xai-|pplx-|r8_|npm_|pypi-"
    r"|lsv2_|whsec_|tvly-)[^ ]{16,}+|xox[abeprs]-[^ ]{10,}+|A[KS]IA[A-Z0-9]{16}|AIza[^ ]{30,}+)"
)
# In any case. Each is tried only where its first word stands.
_STATEMENTS = [
    (word, re.compile(f"(?i){pattern}"))
    for word, pattern in (
        (
            "identified",
            rf"identified\s++(?:with\s++\w{{1,64}}+\s++)?by\s++(?:password\s++)?(?=[\"']){_ARGUMENT}",
        ),
        (
            "set password",
            rf"set password\s++for\s++[^\s=]{{1,256}}+\s*+=\s*+(?:password\()?(?=[\"']){_ARGUMENT}",
        ),
        (
            "type  password",
            r"""type=["']password["'][^<>]{0,256}?\svalue=(?:"([^"\n]++)|'([^'\n]++))""",
        ),
    )
]
# Each is tried only if the text has its first part.
_SHAPES = [
    (part, re.compile(pattern))
    for part, pattern in (
        (
            "PRIVATE KEY",
            r"(-----BEGIN [A-Z0-9 ]{0,32}PRIVATE KEY[A-Z ]{0,8}-----"
            r"(?s:.*?)(?:-----END [A-Z0-9 ]{0,48}-----|\Z))",
        ),
        ("@", r"://[^\s/:@]{0,256}+:(?!\d{1,5}(?:[/?#\s']|\Z))([^\s\"]{1,512})@"),
        # The connection strings of Go's MySQL driver and of Oracle's.
        ("@tcp(", r":([^\s\"':]{1,256})@tcp\("),
        ("jdbc:oracle:", r"jdbc:oracle:\w{1,8}+:[\w$#]{1,128}+/([^\s@]{1,256}+)@"),
        # A token often stands in a URL as the user's name.
        ("@", r"://([\w-]{24,256}+)(?=(?::[^\s\"@]{0,512}+)?@)"),
        (
            "/",
            r"\.(?:com/(?:(?<=hooks\.slack\.com/)services|(?:(?<=discord\.com/)"
            r"|(?<=discordapp\.com/))api/webhooks)/|org/bot(?<=api\.telegram\.org/bot))([\w:/-]++)",
        ),
        ("B", r"Basic (?<!\wBasic )(?=[A-Za-z+/]{0,64}[0-9=])([A-Za-z0-9+/]{12,}+={0,2})"),
        (".", r"(ya29\.(?<![\w-]ya29\.)[\w.-]{20,}+)"),
        ("J", r"(eyJ(?<![\w-]eyJ)[\w-]{6,}+\.[\w-]{6,}+\.[\w-]*+)"),
        ("-", r"-u(?:(?<!\S-u)\s{0,8}|(?<=--u)(?<!\S--u)ser[=\s]\s{0,8})[^\s:]{1,128}+:(\S++)"),
        # Programs whose password has a flag of one letter.
        ("q", rf"mysql(?<!\wmysql)[\w-]{{0,8}}+\s{_OTHER_ARGUMENTS}-p{_ARGUMENT}"),
        ("mariadb", rf"mariadb[\w-]{{0,8}}+\s{_OTHER_ARGUMENTS}-p{_ARGUMENT}"),
        ("sshpass", rf"sshpass\s-p\s?{_ARGUMENT}"),
        ("-", rf"-cli(?:(?<=redis-cli)|(?<=valkey-cli))\s{_OTHER_ARGUMENTS}-a\s{_ARGUMENT}"),
        (" -p ", rf" login(?:(?<=docker login)|(?<=podman login)|(?<=az login)|(?<=oc login))\s"
                 rf"{_OTHER_ARGUMENTS}-p\s{_ARGUMENT}"),
        ("machine", rf"machine\s++\S{{1,256}}+\s++{_NETRC}"),
        ("default", rf"default\s++(?=login){_NETRC}"),
    )
]  # fmt: skip


def spans(text: Text) -> Iterator[Span]:
    for found in _PREFIXED_KEY.finditer(f" {text.words}"):
        yield found.start(), found.end() - 1
    for part, pattern in _SHAPES:
        for found in pattern.finditer(text.whole) if part in text.whole else ():
            yield found.span(found.lastindex or 0)
    for word, pattern in _STATEMENTS:
        at = text.lower.find(word)
        while at >= 0:
            if statement := pattern.match(text.whole, at):
                yield statement.span(statement.lastindex or 0)
            at = text.lower.find(word, statement.end() if statement else at + 1)
