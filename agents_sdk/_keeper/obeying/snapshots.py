"""Snapshots that have been captured, and are written out once the aborts can spare the time."""

from collections import deque

from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._snapshot.build import snapshot_body, snapshot_text
from agents_sdk._snapshot.capture import Capture
from agents_sdk.wire import Json

UNWRITTEN_MAX = 20_000


class Snapshots:
    def __init__(self, hello: Json, outbox: Outbox) -> None:
        self._hello = hello
        self._outbox = outbox
        self._unwritten: deque[tuple[Json, str, Capture | Json]] = deque()

    def __len__(self) -> int:
        return len(self._unwritten)

    def add(self, report: Json, run_id: str, taken: Capture | Json) -> None:
        """`taken` is a body already, if a spender took it."""
        self._unwritten.append((report, run_id, taken))
        if len(self._unwritten) > UNWRITTEN_MAX:
            self.write_oldest()

    def fail(self, report: Json, error: Exception | None) -> None:
        problem = "too many snapshots were waiting in the agent for Redis"
        if error is not None:
            problem = f"the agent could not take it ({type(error).__name__})"
        self._outbox.report(report | {"error": problem})

    def give_up(self, problem: str) -> None:
        while self._unwritten:
            self._outbox.report(self._unwritten.popleft()[0] | {"error": problem})

    def write_oldest(self) -> bool:
        """Returns whether there are more."""
        if self._unwritten:
            self._write(*self._unwritten.popleft())
        return bool(self._unwritten)

    def _write(self, report: Json, run_id: str, taken: Capture | Json) -> None:
        try:
            body = snapshot_body(taken) if isinstance(taken, Capture) else taken
            text = snapshot_text(self._heading(report, run_id), body)
            if not self._outbox.upload(report, report["incident"], text):
                self.fail(report, None)
        except Exception as error:
            self.fail(report, error)

    def _heading(self, report: Json, run_id: str) -> Json:
        id, session, about = report["incident"], report["session"], self._hello
        return {
            "id": id,
            "incidentId": None if report["standalone"] else id,
            "sessionId": session["id"],
            "runId": run_id,
            "service": about["service"],
            "host": about["host"],
            "pid": about["pid"],
            "labels": session.get("labels", {}),
            "phase": session.get("phase"),
            "unmet": session.get("unmet", []),
            "traceId": session.get("traceId"),
            "reason": report["cause"]["reason"],
            "stagnantStep": report["cause"]["step"],
        }
