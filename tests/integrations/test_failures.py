"""How a guard judges what the real clients and frameworks raise."""

from integrations.scripting import run_scripted
from integrations.staging import IS_OLDEST


def refusal(via, status, headers=(), **error):
    return {"via": via, "status": status, "headers": dict(headers), "json": {"error": error}}


def in_stream(via, **error):
    return {"via": via, "events": [{"type": "error", "error": {"message": "No.", **error}}]}


def error_event(via, code):
    return {"via": via, "events": [{"type": "error", "code": code, "message": "No."}]}


def failed_response(via, code):
    response = {"id": "resp", "status": "failed", "output": [], "model": "test-model"}
    response["error"] = {"code": code, "message": "No."}
    return {"via": via, "events": [{"type": "response.failed", "response": response}]}


def aws(code, status=400):
    return {"via": "boto", "status": status, "headers": {"x-amzn-errortype": code}, "json": {}}


YES, NO = {"x-should-retry": "true"}, {"x-should-retry": "false"}
CAP = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
CAP_IN_WORDS = "Your project has exceeded its monthly spending cap."
OWN_CAP = "You have reached your specified {} usage limits. You will regain access on 2027-01-01."
CLIENTS = "chat", "messages", "langchain", "pydantic_ai"
FAULTS = "throttlingException", "internalServerException", "serviceUnavailableException"

CASES = {
    "transient": [
        in_stream("chat", code="rate_limit_exceeded", type="tokens"),
        in_stream("chat", code="rate_limit_exceeded", type="invalid_request_error"),
        in_stream("responses", code="server_is_overloaded", type="service_unavailable_error"),
        in_stream("chat", code=502),
        in_stream("chat", code="429"),
        in_stream("messages", type="timeout_error"),
        in_stream("messages", type="overloaded_error"),
        in_stream("messages", type="api_error") | {"headers": NO},
        *(
            make(via, code)
            for make in (error_event, failed_response)
            for via in ("langchain", "agents")
            for code in ("rate_limit_exceeded", "server_is_overloaded")
        ),
        *({"via": via, "fault": fault} for via in ("boto", "bedrock") for fault in FAULTS),
        *map(aws, ["Throttling", "ProvisionedThroughputExceededException", "RequestTimeout"]),
        aws("RequestThrottled", 403),
        aws("TransactionInProgressException", 409),
        *(refusal(via, 409) for via in CLIENTS),
        *(refusal(via, 400, YES) for via in (*CLIENTS, "requests")),
        refusal("chat", 429, code="rate_limit_exceeded", message="Add a billing method for more."),
        refusal("chat", 429, {"retry-after": "1"}, message="A spend limit for each minute."),
        refusal("messages", 429, type="rate_limit_error"),
    ],
    "permanent": [
        *(refusal(via, 429, {"retry-after": "1"}, message=CAP_IN_WORDS) for via in CLIENTS),
        *(
            refusal("messages", 429, headers, type="rate_limit_error", message=OWN_CAP.format(of))
            for headers, of in (({}, "API"), ({"retry-after": "1"}, "workspace API"))
        ),
        *(refusal(via, 429, **CAP) for via in ("messages", "requests")),
        in_stream("messages", **CAP),
        *(
            refusal(via, 429, code=code)
            for via in ("chat", "langchain", "pydantic_ai", "requests")
            for code in ("project_spend_limit_exceeded", "credit_balance_exhausted")
        ),
        refusal("chat", 429, code="organization_usage_limit_exceeded"),
        refusal("chat", 429, type="budget_exceeded", code="429"),
        *(refusal(via, 429, code=429, message=CAP_IN_WORDS) for via in ("chat", "requests")),
        error_event("langchain", "insufficient_quota"),
        *(refusal(via, status, NO) for via in CLIENTS for status in (409, 429, 500)),
        in_stream("messages", type="authentication_error") | {"headers": YES},
        in_stream("chat", code=401),
        refusal("requests", 409),
        aws("ConflictException", 409),
        aws("AccessDeniedException", 403),
    ],
    "invalid": [
        refusal("chat", 400, NO),
        refusal("chat", 413, code="rate_limit_exceeded"),
        in_stream("chat", code="context_length_exceeded"),
        failed_response("agents", "invalid_prompt"),
        *({"via": via, "fault": "validationException"} for via in ("boto", "bedrock")),
        aws("ValidationException"),
    ],
}


def is_swallowed(call):
    """The oldest langchain-openai drops the Responses API's error events, so no guard sees them."""
    return call["via"] == "langchain" and any(
        "error" not in each for each in call.get("events", ())
    )


def test_each_real_error_is_judged_as_its_service_means_it():
    expected = {str(call): failure for failure, calls in CASES.items() for call in calls}
    calls = {str(call): call for calls in CASES.values() for call in calls}
    for name in [name for name, call in calls.items() if IS_OLDEST and is_swallowed(call)]:
        del calls[name], expected[name]
    judged, log = run_scripted("judged_failures.py", calls)
    assert judged == expected, log
