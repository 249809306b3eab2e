"""The five promises, checked against what the simulation's actors really did."""

import json
from collections import Counter, defaultdict

FINAL_TYPES = (
    "session_aborted",
    "step_recovered",
    "session_recovered",
    "session_ended",
    "session_lost",
)


class Promises:
    """The first is also checked by each actor as it is told to stop, and the fifth by each process:
    any error that its keeper logs, or that a session raises, fails the timeline."""

    def __init__(self, simulation):
        self._simulation = simulation
        self._world = simulation.world
        self.events = []
        self.losses = 0
        self._read_to = 0
        self._seen = set()
        self._beats = defaultdict(dict)
        self._silences = defaultdict(list)
        self._left_cleanly = set()

    def note_beat(self, process, text, deliver):
        reply, beats = deliver(process, text), self._beats[process]
        number = json.loads(text)["number"]
        if reply[0] == b"ok" and number > max(beats, default=0):
            self._note_silence(process)
            beats.clear()
            beats[number] = self._world.now_ms
        return reply

    def _note_silence(self, process):
        quiet_ms = self._world.now_ms - max(self._beats[process].values(), default=0)
        if quiet_ms >= process.lease * 1000:
            self._silences[process].append(self._world.now_ms)

    def note_loss(self):
        self.losses += 1
        self._read_to = 0

    def note_clean_exits(self, processes):
        self._left_cleanly.update(processes)

    def check(self):
        world = self._world
        for entry_id, fields in world.redis.xrange(world.keys("events"), f"{self._read_to + 1}-0"):
            event = json.loads(fields[b"event"])
            # The relay publishes the log in this order, and subscribers find gaps by `seq`.
            assert event["seq"] == self._read_to + 1 == int(entry_id.partition(b"-")[0]), event
            self._read_to += 1
            if (event["epoch"], event["seq"], event["id"]) not in self._seen:
                self._seen.add((event["epoch"], event["seq"], event["id"]))
                self.events.append(event)
                self._simulation.counts[event["type"]] += 1
                self._check_event(event)
        assert not world.complaints

    def _check_event(self, event):
        if event["type"] == "history_lost":
            assert self.losses, f"Nothing was lost: {event}"
            return
        (actor,) = [each for each in self._simulation.actors if each.name == event["sessionId"]]
        if event["type"] == "deadlock_detected" and event["reason"] == "process_silent":
            self._note_silence(actor.process)
            silences = self._silences[actor.process]
            is_true = silences and self._world.now_ms - silences[-1] <= 200
            assert is_true, f"{actor}'s process was not silent: {event}"
        elif event["type"] == "deadlock_detected":
            assert actor.may_be_judged, f"{actor} kept its limit, and was judged: {event}"
        elif event["type"] == "session_aborted":
            assert actor.work.aborted, f"{actor} was reported as aborted, but has not stopped."
        elif event["type"] == "step_recovered":
            assert event["recoveries"] <= actor.was_stopped, f"{actor}'s step has not stopped."
        elif event["type"] == "abort_failed":
            assert actor.work.is_told_to_stop, f"{actor} was never aborted: {event}"

    def _of(self, actor, type):
        return [e for e in self.events if e["sessionId"] == actor.name and e["type"] == type]

    def _verdicts(self, actor):
        return [e for e in self._of(actor, "deadlock_detected") if e["reason"] != "process_silent"]

    def unanswered_hangs(self):
        dead, found = self._simulation.dead, []
        for actor in self._simulation.actors:
            if actor.process in dead or not actor.work.is_open:
                continue
            if actor.kind == "observed":
                found += [] if self._verdicts(actor) else [f"{actor} was never reported."]
            elif actor.hangs or (actor.kind == "knot" and actor.other.process not in dead):
                found.append(f"{actor} was never freed.")
        return found

    def loose_ends(self):
        return self._world.leaked_keys()

    def check_the_record(self):
        self.check()
        held = self._world.events
        # A warning has no incident to remember it, but a repeat is known by its id.
        ids = Counter(e["id"] for e in held if e["incidentId"])
        assert max(ids.values(), default=1) == 1, f"Reported twice: {ids.most_common(1)}"
        for verdict in (e for e in held if e["type"] == "deadlock_detected"):
            after = [e for e in held if e["incidentId"] == verdict["incidentId"]]
            story = [e["type"] for e in after if not e["type"].startswith("snapshot_")]
            assert [each for each in story if each in FINAL_TYPES] == story[-1:], story
        for actor in self._simulation.actors:
            self._check_actor(actor)

    def _check_actor(self, actor):
        incidents = {e["incidentId"] for e in self._verdicts(actor)}
        given_up = {e["incidentId"] for e in self._of(actor, "session_lost")}
        if actor.kind != "knot" or not self.losses:
            assert len(incidents - given_up) <= actor.stalls + actor.work.is_open, (
                f"{actor} stalled {actor.stalls} times, and has incidents {incidents}."
            )
        if self.losses:
            return
        # A process that dies before Redis is back takes its own verdicts with it.
        could_tell = actor.process.keeper.offline is None or actor.process in self._left_cleanly
        if actor.work.is_told_to_stop and could_tell:
            assert incidents, f"{actor} was aborted without an alert."
        if actor.work.aborted and actor.process in self._left_cleanly and not given_up:
            assert self._of(actor, "session_aborted"), f"{actor}'s abort was never reported."
        if actor.kind == "knot" and actor.work.aborted and not given_up:
            assert not actor.other.work.aborted or self._of(actor.other, "session_lost"), (
                f"{actor} and {actor.other} were both victims."
            )
