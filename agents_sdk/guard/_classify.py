"""The default classifier. It knows clients' errors by their names, so it imports none of them."""

import errno
import reprlib
from collections.abc import Callable
from contextlib import suppress

from agents_sdk.guard._codes import codes_of, despite_status, in_stream, tells_of_spending_cap
from agents_sdk.guard._failures import BreakerOpen, DeadlineExceeded, Failure, TransientError
from agents_sdk.guard._http import causes, dig, retry_after, should_retry, status_of

Classifier = Callable[[Exception], Failure | None]

# By top-level package. A name stands for its subclasses too.
_HTTPX = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
_TRANSIENT_NAMES = {
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "anthropic": {"RetryableError"},
    "botocore": {"ConnectionError", "HTTPClientError", "IncompleteReadError"},
    "http": {"IncompleteRead", "BadStatusLine"},
    "httpcore": _HTTPX,
    "httpcore2": _HTTPX,
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "redis": {"ConnectionError", "TimeoutError"},
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError"},
    "ssl": {"SSLEOFError", "SSLZeroReturnError"},
    "socket": {"gaierror"},
    "subprocess": {"TimeoutExpired"},
    "urllib3": {"TimeoutError", "ProtocolError", "ProxyError"},
}
# Many model clients are generated from one template, and share these.
_MODEL_CLIENT_NAMES = {"APIConnectionError", "APITimeoutError"}
# Clients file these under connection errors, but no retry mends them.
_PERMANENT_NAMES = {"SSLCertVerificationError", "AuthenticationError", "UnsupportedProtocol"}
_NETWORK_ERRNOS = {errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH, errno.EHOSTUNREACH}
_INVALID_STATUSES = {400, 413, 414, 415, 422}
_GRPC_CODES = {
    "UNAVAILABLE": Failure.TRANSIENT,
    "DEADLINE_EXCEEDED": Failure.TRANSIENT,
    "RESOURCE_EXHAUSTED": Failure.TRANSIENT,
    "INVALID_ARGUMENT": Failure.INVALID,
}
# Their 409 is a lock that timed out, which they retry. Anyone else's is a true conflict.
_MODEL_PACKAGES = "openai", "anthropic", "pydantic_ai"
_DEFECTS = (
    ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError,
    RuntimeError, SyntaxError, TypeError,
)  # fmt: skip
_WRAPPED_MAX = 20


def classify(error: BaseException) -> Failure:
    """Judges the error, or else the nearest of its causes that it knows."""
    if isinstance(error, BaseExceptionGroup):
        others = (each for each in map(classify, error.exceptions) if each != Failure.TRANSIENT)
        return next(others, Failure.TRANSIENT)
    for each in causes(error):
        if failure := _known(each):
            return failure
    if isinstance(error, ValueError):
        return Failure.INVALID
    return Failure.DEFECT if isinstance(error, _DEFECTS) else Failure.PERMANENT


def classify_with(classifier: Classifier | None, error: Exception) -> Failure:
    try:
        failure = classifier(error) if classifier else None
    except Exception as fault:
        if fault is not error:
            fault.__context__ = error
        raise
    if failure is None:
        return classify(error)
    if not isinstance(failure, Failure):
        raise TypeError(
            f"classify returned {reprlib.repr(failure)}. Return a Failure, or None for the"
            " default's judgement."
        ) from error
    return failure


def _known(error: BaseException) -> Failure | None:
    if isinstance(error, TransientError):
        return Failure.TRANSIENT
    if isinstance(error, DeadlineExceeded):
        return Failure.TRANSIENT if error.limit == "timeout" else Failure.OUT_OF_TIME
    if isinstance(error, BreakerOpen):
        return Failure.PERMANENT
    if (status := status_of(error)) is None:
        # The headers of a stream were sent before its error, so they say nothing of it.
        return _by_reply([error], None)
    # A framework's error may copy the status of its client's, and leave the rest behind.
    alike = [each for each in causes(error) if each is error or status_of(each) == status]
    advice = next((said for each in alike if (said := should_retry(each)) is not None), None)
    if advice:
        return Failure.TRANSIENT
    failure = _by_reply(alike, status)
    return Failure.PERMANENT if advice is False and failure is Failure.TRANSIENT else failure


def _by_reply(alike: list[BaseException], status: int | None) -> Failure | None:
    error, codes = alike[0], [code for each in alike for code in codes_of(each)]
    if failure := despite_status(codes):
        return failure
    if _is_from(error, "grpc"):
        with suppress(Exception):
            return _GRPC_CODES.get(dig(error, "code")().name, Failure.PERMANENT)
    if status is not None:
        return _by_status(alike, status)
    if _is_connection_error(error):
        return Failure.PERMANENT if _cannot_be_mended(error) else Failure.TRANSIENT
    if type(error).__name__ in _PERMANENT_NAMES:
        return Failure.PERMANENT
    told = in_stream(codes)
    return _by_status(alike, told) if isinstance(told, int) else told


def _by_status(alike: list[BaseException], status: int) -> Failure:
    if status == 429:
        asks_for_pause = retry_after(alike[0]) is not None
        if any(tells_of_spending_cap(each, asks_for_pause) for each in alike):
            return Failure.PERMANENT
    if status in (408, 429) or status >= 500 or (status == 409 and any(map(_is_models, alike))):
        return Failure.TRANSIENT
    return Failure.INVALID if status in _INVALID_STATUSES else Failure.PERMANENT


def _is_models(error: BaseException) -> bool:
    return any(
        kind.__name__ == "APIStatusError" or _package_of(kind) in _MODEL_PACKAGES
        for kind in type(error).__mro__
    )


def _is_from(error: BaseException, package: str) -> bool:
    return any(_package_of(kind) == package for kind in type(error).__mro__)


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_connection_error(error: BaseException) -> bool:
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or (isinstance(error, OSError) and error.errno in _NETWORK_ERRNOS)
        or any(
            kind.__name__ in _MODEL_CLIENT_NAMES
            or kind.__name__ in _TRANSIENT_NAMES.get(_package_of(kind), ())
            for kind in type(error).__mro__
        )
    )


def _cannot_be_mended(error: BaseException) -> bool:
    """Clients keep the error that they wrap as its cause, or among its arguments."""
    wrapped = [error]
    for each in wrapped:
        if type(each).__name__ in _PERMANENT_NAMES:
            return True
        inner = (each.__cause__, dig(each, "reason"), *each.args[:4])
        if len(wrapped) < _WRAPPED_MAX:
            wrapped.extend(found for found in inner if isinstance(found, BaseException))
    return False
