"""Gives the verdicts that a daemon would, as the commands that it would send."""

import time
from collections.abc import Iterator, Mapping

from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX, Outbox
from agents_sdk._keeper.error_log import ErrorLog
from agents_sdk._keeper.measuring.leases import Lease, identity
from agents_sdk._keeper.measuring.limits import floor_ms
from agents_sdk._keeper.offline.heard_policy import HeardPolicy
from agents_sdk._keeper.offline.local_deadlocks import LocalDeadlocks
from agents_sdk.wire import Json, encode
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.deadlocks import judge_deadlock
from agents_sdk.wire.judging.judge import Verdict, judge
from agents_sdk.wire.judging.policy import AbortAllowance

_OWN = ".offline"
_Held = dict[tuple[int, bool], Json]
"""Aborts that wait for the policy's cap, oldest first, by run and by whether it is for a cycle."""


class OfflineJudge:
    """An incident's id derives from its run and stall, so a daemon that judges the same stall
    finds the same id, and Redis keeps one verdict of the two."""

    def __init__(
        self,
        leases: Mapping[int, Lease],
        holder_id: str,
        service: str,
        outbox: Outbox,
        errors: ErrorLog,
        heard: HeardPolicy,
        is_alone: bool = False,
    ) -> None:
        self._heard = heard
        outbox.policy_digest = heard.digest
        self.is_alone = is_alone
        """There is no other process and no daemon, as in a test."""
        self.unjudged: dict[int, Lease] = {}
        """Runs that are over a limit, and have no verdict yet."""
        self._leases = leases
        self._holder = records.Holder(holder_id, service)
        self._outbox = outbox
        self._errors = errors
        self._deadlocks = LocalDeadlocks(leases, is_alone)
        self._judged_stall: dict[int, int] = {}
        self._judged_cycle: dict[int, str] = {}
        self._held_here: _Held = {}
        self._held_by_daemon: _Held = {}
        self._allowance = AbortAllowance()

    @property
    def awaits_daemon(self) -> bool:
        return bool(self.unjudged or self._held_by_daemon)

    def hear_policy(self, text: bytes) -> None:
        self._heard.hear(text)
        self._outbox.policy_digest = self._heard.digest

    def note(self, lease: Lease) -> None:
        """After each review of the run."""
        number = lease.run.number
        if lease.overdue and self._judged_stall.get(number) != lease.stall:
            self.unjudged[number] = lease
        else:
            self.unjudged.pop(number, None)
        self._deadlocks.note(lease, lease.waits)

    def forget(self, lease: Lease) -> None:
        number = lease.run.number
        for each in (self.unjudged, self._judged_stall, self._judged_cycle):
            each.pop(number, None)
        for held in (self._held_here, self._held_by_daemon):
            held.pop((number, False), None)
            held.pop((number, True), None)
        self._deadlocks.note(lease, None)

    def hear(self, command: Json, lease: Lease) -> None:
        """Of each command as it is obeyed, so that what a daemon has judged is not judged again."""
        reason, is_own = command["cause"]["reason"], command["id"].endswith(_OWN)
        if is_own or command.get("condition") is None or reason == "process_silent":
            return
        key, policy = self._note_verdict(command), self._heard.policy
        if command["action"] == "abort":
            self._held_here.pop(key, None)
            self._held_by_daemon.pop(key, None)
        elif (
            policy.aborts_per_second is not None
            and key not in self._held_here
            and policy.aborts(self._run_of(lease), reason)
        ):
            self._held_by_daemon[key] = {**command, "action": "abort", "snapshot": False}

    def commands(self, now: float, has_daemon: bool) -> list[bytes]:
        """Call it after the reviews that `now` was read for."""
        commands = []
        if not has_daemon:
            self._holder.clock_ms = floor_ms(now)
            commands = [self._open(verdict) for verdict in self._verdicts(now)]
            self._held_here |= self._held_by_daemon
            self._held_by_daemon.clear()
        commands += self._released(now)
        named = (each | {"id": f"{each['incident']}.{each['action']}{_OWN}"} for each in commands)
        return [encode(each).encode(errors="replace") for each in named]

    def _verdicts(self, now: float) -> Iterator[Verdict]:
        for _ in range(min(len(self.unjudged), CHUNK_ITEMS_MAX)):
            lease = self.unjudged.pop(next(iter(self.unjudged)))
            run, deadline_ms = self._run_of(lease), lease.deadline_ms
            # Or else its record is about to be made anew, and it comes back here.
            is_current = run.stall == lease.stall
            if is_current and deadline_ms is not None and (verdict := judge(run, deadline_ms)):
                yield verdict
        for deadlock in self._deadlocks.lasting(now):
            victim = self._run_of(self._leases[_number_in(deadlock.victim.run_id)])
            verdict = judge_deadlock(deadlock, self._deadlocks.entries, victim)
            judged = (self._judged_cycle.get(_number_in(each.run_id)) for each in deadlock.members)
            if verdict.incident_id not in judged:
                yield verdict

    def _run_of(self, lease: Lease) -> records.Run:
        return records.Run.parse(self._holder, str(lease.run.number), records.decode(lease.record))

    def _open(self, verdict: Verdict) -> Json:
        """Reports the verdict, for Redis to hear when it can, and returns its command."""
        run, about = self._leases[int(verdict.run.number)].run, {"incident": verdict.incident_id}
        would_abort = self._heard.policy.would_abort(verdict.run, verdict.cause.reason)
        self._outbox.report(
            {
                "kind": "opened",
                **about,
                "run": run.number,
                "session": identity(run) | {"model": verdict.run.model, "peer": verdict.run.peer},
                "cause": verdict.cause.as_json(),
                "verdict": {"at": floor_ms(time.time()), "wouldAbort": would_abort}
                | ({"cycle": verdict.cycle} if verdict.cycle else {})
                | ({"repeatedOutput": verdict.repeated_output} if verdict.repeated_output else {}),
            }
        )
        first, later = verdict.commands(self._heard.policy)
        key = self._note_verdict(first | about)
        if later is not None:
            self._held_here[key] = later | about
        if not self.is_alone:
            self._errors.warn(f"A session hung while no daemon was there. {verdict.cause.summary}")
        return first | about

    def _note_verdict(self, command: Json) -> tuple[int, bool]:
        number, stall = int(command["run"]), command.get("stall")
        if stall is None:
            self._judged_cycle[number] = command["incident"]
        else:
            # A daemon's verdict on an earlier stall may come late.
            self._judged_stall[number] = max(stall, self._judged_stall.get(number, 0))
        return number, stall is None

    def _released(self, now: float) -> Iterator[Json]:
        """No process knows of the others' aborts, so each keeps to the cap by itself."""
        held, policy = self._held_here, self._heard.policy
        cap = policy.aborts_per_second
        while held and not policy.observe and (cap is None or self._allowance.available(cap, now)):
            number, _ = key = next(iter(held))
            command, lease = held.pop(key), self._leases[number]
            if command["condition"] in (*lease.overdue, *lease.reprieved, lease.cycle_key):
                self._allowance.spend(cap is not None)
                yield command


def _number_in(run_id: str) -> int:
    return int(run_id.rpartition("-")[2])
