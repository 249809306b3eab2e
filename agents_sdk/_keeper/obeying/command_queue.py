"""Commands that have come from Redis, and wait to be obeyed."""

import json
from collections import deque
from collections.abc import Callable, Collection, Iterable

from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX, Outbox
from agents_sdk.wire import Json

COMMANDS_KEPT_MAX = 50_000
_decode = json.JSONDecoder().raw_decode


class Commands:
    """`Obeyer` carries these out. Each arrives at once on a Redis list, the holder's "bell", and
    again in every beat's reply until it is acknowledged."""

    def __init__(self, outbox: Outbox, complain: Callable[[BaseException], None]) -> None:
        self._outbox = outbox
        self._complain = complain
        self._queue: deque[Json] = deque()
        self._unread: deque[bytes] = deque()
        self._heard: dict[str, None] = {}
        self.is_flood = False
        """From when a batch is waiting until none is. Work that can wait then does."""

    def __len__(self) -> int:
        return len(self._queue) + len(self._unread)

    def hear_bell(self, texts: Collection[bytes]) -> None:
        self._unread.extend(texts)
        self.is_flood |= len(self) >= CHUNK_ITEMS_MAX
        if not self.is_flood:
            self._read_unread(len(self))

    def hear_inbox(self, inbox: Iterable[tuple[str, bytes]]) -> None:
        if self._unread:
            return  # The bell has most of these, and the rest come again.
        for command_id, text in inbox:
            if command_id not in self._heard:
                self._read(text)
            # By its name in the inbox too, or one that cannot be read would come for ever.
            self._outbox.acknowledge(command_id)

    def _read_unread(self, most: int) -> None:
        for _ in range(min(most, len(self._unread))):
            self._read(self._unread.popleft())

    def take(self) -> Json | None:
        """None if the next was a repeat, or could not be read."""
        if not self._queue:
            self._read_unread(1)
        command = self._queue.popleft() if self._queue else None
        if not (self._queue or self._unread):
            self.is_flood = False
        return command

    def unobeyed(self, inbox: Iterable[str]) -> set[str]:
        self._read_unread(len(self))
        self.is_flood &= bool(self)
        return {*inbox} - self._heard.keys() | {each["id"] for each in self._queue}

    def _read(self, text: bytes) -> None:
        try:
            command = _decode(text.decode(errors="surrogatepass"))[0]
            self._outbox.acknowledge(command["id"])
            if command["id"] not in self._heard:
                self._heard[command["id"]] = None
                self._queue.append(command)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            self._complain(error)
        if len(self._heard) > COMMANDS_KEPT_MAX:
            self._heard = dict.fromkeys(list(self._heard)[COMMANDS_KEPT_MAX // 2 :])
