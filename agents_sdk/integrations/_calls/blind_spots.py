"""What the integrations have found that they cannot see. Each is logged once."""

from types import TracebackType

from agents_sdk._snapshot.masking import shown
from agents_sdk._util.callback_threads import logger

BLIND_SPOTS_MAX = 100

_found: dict[object, str] = {}
_logged: set[object] = set()


def blind_spots() -> tuple[str, ...]:
    return tuple(_found.values())


def report(key: object, message: str, log: bool = True) -> None:
    if key not in _found and len(_found) < BLIND_SPOTS_MAX:
        _found[key] = shown(message, 1024)
    if log and key in _found and key not in _logged:
        _logged.add(key)
        logger.warning("%s", _found[key])


def forget_all() -> None:
    _found.clear()


class Excused:
    """Around code that reads a library's objects: a surprise there must not fail the call."""

    def __init__(self, integration: str) -> None:
        self._integration = integration

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        # Not the error's message, which may quote a prompt.
        report(
            (self._integration, "call"),
            f"A call through {self._integration} could not be read ({type(error).__name__}), so"
            " such calls are not fully watched. Upgrade session-watchdog, or wrap them in steps.",
        )
        return True
