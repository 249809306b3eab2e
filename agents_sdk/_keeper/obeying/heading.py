"""What a snapshot says about whose it is and why it was taken."""

from agents_sdk._keeper.measuring.leases import identity
from agents_sdk._model.run import Run
from agents_sdk.wire import Json


def heading_of(run: Run, about: Json, id: str, cause: Json, standalone: bool) -> Json:
    facts = identity(run)
    return {
        "id": id,
        "incidentId": None if standalone else id,
        "sessionId": run.options.id or None,
        "runId": run.id,
        "service": about["service"],
        "host": about["host"],
        "pid": about["pid"],
        "labels": facts.get("labels", {}),
        "phase": facts.get("phase"),
        "unmet": facts.get("unmet", []),
        "traceId": facts.get("traceId"),
        "reason": cause["reason"],
        "stagnantStep": cause["step"],
    }
