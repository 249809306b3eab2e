"""What a service's own error code says of a failure, wherever its client has put that code."""

import json
import re
import traceback
from contextlib import suppress

from agents_sdk.guard._failures import Failure
from agents_sdk.guard._http import dig

_BODY_BYTES_MAX = 64 << 10
_TEXT_MAX = 2_000

# Codes are compared in lower case: Bedrock's differ in case between a reply and a stream.
_OUT_OF_MONEY = re.compile(
    r"spend(ing)?_(limit|cap)|usage_limit|budget_exceeded|credit_balance|exceeded_current_quota"
    r"|insufficient_(quota|balance|credit|funds)|billing_(error|hard_limit|not_active)"
)
_OUT_OF_MONEY_WORDS = re.compile(r"spend(ing)? (cap|limit)", re.IGNORECASE)
# These last for days, whatever pause the reply asks for.
_LASTING_CAP_WORDS = re.compile(
    r"monthly spend(ing)? (cap|limit)|reached your specified (\w+ )?API usage limit"
    r"|credits are depleted",
    re.IGNORECASE,
)
# What botocore retries, and Bedrock's faults in a stream. AWS sends many of them with a 400.
_AWS_TRANSIENT = {
    "bandwidthlimitexceeded", "ec2throttledexception", "internalserverexception",
    "limitexceededexception", "modelnotreadyexception", "modelstreamerrorexception",
    "modeltimeoutexception", "priorrequestnotcomplete", "provisionedthroughputexceededexception",
    "requestlimitexceeded", "requestthrottled", "requestthrottledexception", "requesttimeout",
    "requesttimeoutexception", "serviceunavailableexception", "slowdown", "throttledexception",
    "throttling", "throttlingexception", "toomanyrequestsexception",
    "transactioninprogressexception",
}  # fmt: skip
_IN_STREAM_TRANSIENT = re.compile(
    r"rate_limit|overloaded|server_error|service_unavailable|too_many_requests"
    r"|^((gateway|request|vector_store)_)?timeout(_error)?$"
    r"|^(api_error|connection_failed|flex_unavailable|internal_error|slow_down)$"
)
_IN_STREAM_INVALID = re.compile(
    r"^(invalid_(request|prompt)|context_length_exceeded|request_too_large|validationexception)"
)

# The most exact first: a type is only the family of a code.
_FIELDS = "details.error_code", "code", "type"
# These raise a stream's error event as text alone.
_TEXT_ONLY_PACKAGES = "langchain_openai", "agents"
_CODE_IN_TEXT = re.compile(r"""^(\w+): |\bcode['"]?[=:] ?['"]?(\w+)""")


def codes_of(error: BaseException) -> list[str]:
    told = _error_object(error)
    found = [*(dig(told, each) for each in _FIELDS), dig(error, "response.Error.Code")]
    if told is None and _raised_in(error) in _TEXT_ONLY_PACKAGES and error.args:
        text = error.args[0]
        found.append(dig(text, "code"))
        if isinstance(text, str) and (match := _CODE_IN_TEXT.search(text[:_TEXT_MAX])):
            found.append(match[1] or match[2])
    return [str(each)[:_TEXT_MAX].lower() for each in found if isinstance(each, str | int)]


def despite_status(codes: list[str]) -> Failure | None:
    """A spending cap may come as a 429, and throttling as a 400."""
    if any(map(_OUT_OF_MONEY.search, codes)):
        return Failure.PERMANENT
    return None if _AWS_TRANSIENT.isdisjoint(codes) else Failure.TRANSIENT


def in_stream(codes: list[str]) -> Failure | int | None:
    """Such an error has no status of its own, unless a gateway gives one as its code."""
    for code in codes:
        if re.fullmatch(r"[45][0-9][0-9]", code):
            return int(code)
        if _IN_STREAM_INVALID.search(code):
            return Failure.INVALID
        if _IN_STREAM_TRANSIENT.search(code):
            return Failure.TRANSIENT
    return None


def tells_of_spending_cap(error: BaseException, asks_for_pause: bool) -> bool:
    """Google and xAI have no code for it, nor has Anthropic for a limit that the user has set."""
    told = _error_object(error)
    messages = dig(told, "message"), dig(told, "error"), dig(error, "message")
    text = "\n".join(each[:_TEXT_MAX] for each in messages if isinstance(each, str))
    if _LASTING_CAP_WORDS.search(text):
        return True
    return not asks_for_pause and _OUT_OF_MONEY_WORDS.search(text) is not None


def _error_object(error: BaseException) -> object:
    body = dig(error, "body")
    # Only what httpx or requests has read already: asking for the content could block.
    content = dig(error, "response._content")
    if body is None and isinstance(content, bytes) and len(content) <= _BODY_BYTES_MAX:
        with suppress(ValueError, RecursionError):
            body = json.loads(content)
    inner = dig(body, "error")
    return inner if isinstance(inner, dict) else body


def _raised_in(error: BaseException) -> str:
    module = type(error).__module__
    if module == "builtins":
        for frame, _ in traceback.walk_tb(error.__traceback__):
            module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0]
