"""Sends to one Apprise URL. The URL holds secrets, so it and Apprise's errors are never shown."""

import asyncio
import hashlib
import logging
import re
import threading
from concurrent.futures import Future
from contextvars import ContextVar

import apprise

from session_watchdog.notify.message import Message

SEND_SECONDS_MAX = 60.0
_THREADS_MAX = 3
_OWN_LOGGERS = "session_watchdog", "asyncio"
_PAGERS = "Pager Duty", "PagerTree"
_ACTION = re.compile(r"(?i)[?&;]action=")
_HTTP_STATUS = re.compile(r"\berror=([1-5]\d\d)\b")

_said: ContextVar[list[str]] = ContextVar("said")


class BadTarget(ValueError):
    pass


def silence_libraries() -> None:
    """Apprise and the libraries under it quote URLs and replies, so they may not log."""

    def is_ours(record: logging.LogRecord) -> bool:
        if (said := _said.get(None)) is not None:
            said.append(record.getMessage())
        return said is None and record.name in _OWN_LOGGERS

    for handler in logging.getLogger().handlers:
        handler.addFilter(is_ours)


class Target:
    def __init__(self, number: int, url: str) -> None:
        # With a timeout of its own, Apprise would send all targets through one small pool.
        asset = apprise.AppriseAsset(
            app_id="Session Watchdog",
            app_desc="Session Watchdog",
            async_mode=False,
            interpret_emojis=False,
            service_timeout=0,
        )
        try:
            service = apprise.Apprise.instantiate(url, asset)
        except Exception:  # Its parsers raise all kinds, and quote the URL.
            service = None
        if service is None:
            raise BadTarget(
                f"Apprise does not accept URL number {number}, which is not shown since it may"
                " hold a secret. `apprise --details` lists the forms, such as json://HOST/PATH,"
                " and `apprise -vv --dry-run -b test URL` says what is wrong with one."
            )
        self.scheme = str(service.service_name)
        self.name = f"{number} ({self.scheme})"
        # Room for the escapes that Apprise adds.
        is_plain = service.resolve_format(apprise.NotifyFormat.TEXT) == apprise.NotifyFormat.TEXT
        self.characters_max = int(service.body_maxlen * (1 if is_plain else 0.7))
        # Unless told otherwise, these raise a new alarm for any message, even for a resolution.
        self._always_pages = self.scheme in _PAGERS and not _ACTION.search(url)
        self._url = url
        self._apprise = apprise.Apprise(service, asset)
        self._threads: list[threading.Thread] = []

    def key(self, salt: str) -> str:
        """Identifies the target in the state file. The hash is slow, as a password may be weak."""
        url = self._url.encode(errors="surrogateescape")
        return hashlib.pbkdf2_hmac("sha256", url, salt.encode(), 20_000).hex()[:16]

    def wants(self, message: Message) -> bool:
        return not (self._always_pages and message.kind in ("success", "info"))

    async def send(self, message: Message) -> str | None:
        """Returns what went wrong, if anything did."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= _THREADS_MAX:
            return "earlier attempts are still waiting for it"
        result: Future[str | None] = Future()
        result.set_running_or_notify_cancel()
        # A daemon thread of its own, so that a hung target delays neither the others nor the exit.
        thread = threading.Thread(target=lambda: result.set_result(self._send(message)))
        thread.daemon = True
        self._threads.append(thread)
        thread.start()
        try:
            async with asyncio.timeout(SEND_SECONDS_MAX):
                return await asyncio.wrap_future(result)
        except TimeoutError:
            return f"it has not answered in {SEND_SECONDS_MAX:g} s"

    def _send(self, message: Message) -> str | None:
        said: list[str] = []
        _said.set(said)
        try:
            if self._apprise.notify(
                message.body, message.title, message.kind, apprise.NotifyFormat.TEXT
            ):
                return None
        except Exception as error:
            return f"Apprise raised {type(error).__name__}"
        words = " ".join(said)
        if status := _HTTP_STATUS.search(words):
            return f"it answered with HTTP status {status[1]}"
        if "connection error" in words.lower():
            return "the connection failed or timed out"
        return "Apprise could not deliver it"
