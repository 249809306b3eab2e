"""Which names tell of a secret, and which values are plainly none."""

import re

SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pwd|auth|pin|otp|sig|dsn|jwt)|secret"
    r"|(?-i:(?<=[a-z])(?:Pass|Pwd|Key|Jwt)|^KEY)|requirepass|masterauth|sshpass"
    r"|(?:api|access|private|secret|signing|encryption|account|subscription|license)[_ -]?key"
    r"|[_?&-]key|token|authorization|credential|cookie|signature|connection[_ -]?string)"
)
# `tokens` is a count, and `token_limit` is a setting, so a name must end with the telling word.
# A few words tell in the middle of a name too, as in `API_KEY_2`.
NAME_IN_TEXT = re.compile(
    rf"(?i)(?:{SECRET_NAME}(?:s(?<!tokens)|[_-]?(?:value|hash|b64|\d+))?|(?:key-data|secretstring)"
    r"|(?:password|passwd|(?:api|secret|private)_?key|(?-i:SECRET|TOKEN))_\w{1,32})$"
)
_SECRET_KEY = re.compile(
    rf"(?i){SECRET_NAME}(?:[_-]?(?:id|value|hash|header|b64|\d+))?$"
    r"|password|passwd|secret(?!ar)|credential|cookie|(?:api|private|access)[_ -]?key"
    r"|(?:access|auth|refresh|bearer|api)[_ -]?token|^bearer$"
)

_PLAIN_CHARACTERS_MAX = 256
_HUMPS = r"(?:[A-Z][a-z]{2,15}+){0,4}+[A-Z]?"
_WORD = rf"(?:(?:[A-Z]?|[A-Z]{{2,4}}(?=[a-z]{{4}}))[a-z]{{1,15}}+{_HUMPS}|[A-Z]{{1,15}}+)(?![^\W_])"
_PART = rf"(?:{_WORD}|v?\d{{1,10}}+(?![^\W_]))"
_PLAIN = re.compile(
    r"[\W_]*+(?:"
    rf"(?=.{{0,15}}\Z)(?!\d{{6}})(?:{_PART}[\W_]*+)*+"  # len, PROJ-123, content-type
    rf"|(?=[^_.]*+[_.])(?:{_WORD}[_.]*+)++"  # row.created_at, DB_PASSWORD
    r"|[A-Za-z][\w.]*+[(\[].*+"  # itemgetter(1
    rf"|(?=[^/:]*+[/:])(?:{_PART}[\W_]*+)++"  # user:42:profile, /run/secrets/db
    r"|[\w/.-]+\.[a-z]{2,4}(?::\d++)?"  # IMG_4a.jpg, auth.py:12
    r"|\d{4}-\d\d-\d\d[T\d:.,Z+-]*+"
    r"|[^\x00-\x7f]++"
    r")\W*+"
)
_TICKET = re.compile(r"[A-Z][A-Z\d]{1,9}-\d{1,7}")
_PATH_OR_DATE = re.compile(r"[/\\:]|\.[a-z]{2,4}\Z|\A\d{4}-\d\d-\d\d")


def is_secret_key(key: str) -> bool:
    """For the key of a mapping, which says more than a word in a text does."""
    return _SECRET_KEY.search(key) is not None


def is_plain(value: str) -> bool:
    """Whether it reads as words, code, a path or a date. This decides where a name may or may not
    be a secret's, as `key` is, or `password` in a sentence."""
    if len(value) > _PLAIN_CHARACTERS_MAX:
        return False
    return len(value) < 6 or _PLAIN.fullmatch(value) is not None


def is_plain_key(value: str) -> bool:
    """For a string under a bare `key`. It cannot be code, so mere words may be a password."""
    if len(value) < 6 or _TICKET.fullmatch(value):
        return True
    return is_plain(value) and _PATH_OR_DATE.search(value) is not None
