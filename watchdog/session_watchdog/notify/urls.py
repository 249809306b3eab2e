"""Reads the URLs that `notify` is given. No error repeats one, since it may hold a secret."""

import re
from collections.abc import Sequence

from session_watchdog.util.text import printable

URLS_VARIABLE = "SESSION_WATCHDOG_NOTIFY_URLS"
DASHBOARD_VARIABLE = "SESSION_WATCHDOG_DASHBOARD_URL"
TARGETS_MAX = 32
_FILE_BYTES_MAX = 256 * 1024
# A comma also separates the recipients within one URL.
_GAP = re.compile(r"(?<![\s,])[\s,]+(?=[A-Za-z0-9]{1,32}://)")
# With no space after it, a `#` within a line begins the name of a channel.
_COMMENT = re.compile(r"^\s*#.*|\s#(\s.*)?$")


class BadUrls(ValueError):
    pass


def target_urls(arguments: Sequence[str], files: Sequence[str], otherwise: str) -> list[str]:
    texts = [*arguments, *(line for file in files for line in _lines_of(file))]
    if not arguments and not files:
        texts = otherwise.splitlines()
    found = (url.strip() for text in texts for url in _GAP.split(text))
    urls = list(dict.fromkeys(url for url in found if url))
    if not urls:
        raise BadUrls(
            "There is no URL, so nobody would be told. Give one such as json://HOST/PATH in"
            f" {URLS_VARIABLE}, in a file with --urls-file, or as urls under [notify] in the"
            " settings file."
        )
    if len(urls) > TARGETS_MAX:
        raise BadUrls(f"There are {len(urls)} URLs. Give at most {TARGETS_MAX}.")
    return urls


def _lines_of(path: str) -> list[str]:
    if "://" in path:
        raise BadUrls("--urls-file takes the name of a file. Give a URL without the flag.")
    try:
        with open(path, "rb") as file:
            raw = file.read(_FILE_BYTES_MAX + 1)
        if len(raw) <= _FILE_BYTES_MAX:
            lines = raw.decode("utf-8-sig").splitlines()
            return [_COMMENT.sub("", line) for line in lines]
        problem = f"it is over {_FILE_BYTES_MAX // 1024} KiB"
    except OSError as error:
        problem = str(error.strerror)
    except UnicodeDecodeError:
        problem = "it is not UTF-8"
    raise BadUrls(f"{printable(path)} cannot be read ({problem}). It should hold one URL a line.")
