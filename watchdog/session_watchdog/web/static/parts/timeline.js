// An incident's events, oldest first, in an operator's words.

import { h, ltr } from "../dom.js";
import { clock, count, objects, span } from "../format.js";
import { tone, words } from "../words.js";
import { panel } from "./controls.js";

const FINDINGS = new Map([
  ["no_progress", "Stopped making progress"],
  ["wait_cycle", "Deadlocked with other sessions"],
  ["loop_blocked", "Blocked its event loop"],
  ["process_silent", "Its process stopped answering"],
  ["session_timeout", "Ran out of time"],
  ["step_timeout", "A step ran out of time"],
  ["wait_timeout", "A wait ran out of time"],
  ["repetition", "Kept repeating the same calls"],
  ["budget_exhausted", "Spent more than its budget"],
  ["parent_aborted", "Its parent was aborted"],
  ["operator", "Abort ordered"],
]);

/** For each type of event: what happened, and what that means. */
const TELLINGS = new Map(
  Object.entries({
    opened: found,
    deadlock_detected: found,
    snapshot_exported: () => ["Stacks saved"],
    snapshot_failed: ({ summary }) => ["Stacks could not be saved", ltr(summary)],
    abort_failed: ({ blockExited }) => [
      "Could not be stopped",
      blockExited
        ? "The agent has moved on, but some of its work still runs. Restart the process to end it."
        : "It is still stuck. Restart the process to free it.",
    ],
    session_aborted: () => ["Aborted", "The whole session was stopped."],
    step_recovered: ({ recoveriesLeft: left }) => [
      "Saved",
      [
        "Only the stalled step was stopped. The session kept its work and went on.",
        left > 0 && ` It can be saved ${count(left, "more time")}.`,
        left === 0 && " Its next stall aborts it.",
      ],
    ],
    session_recovered: () => ["Moved on by itself", "Nothing was aborted."],
    session_ended: () => ["Ended without an abort"],
    session_lost: () => ["Lost with its process", "The process never came back."],
    silence_ended: () => ["Silence ended", "It was still open, so notifications went on."],
  }),
);

function found(_, { reason, orderedBy, wouldAbort }) {
  const note = orderedBy ? ["By ", orderedBy, "."] : wouldAbort && "It would have been aborted.";
  return [FINDINGS.get(reason) ?? words(reason), note];
}

const unknown = ({ type, summary }) => [words(type), ltr(summary)];

export function timeline(incident, events) {
  const hasVerdict = events.some((event) => event.type === "deadlock_detected");
  const opening = hasVerdict ? [] : [{ type: "opened", time: incident.time }];
  const entry = (event, index) => {
    const sinceMs = Math.max(new Date(event.time) - new Date(incident.time), 0);
    const when = index === 0 ? clock(event.time) : `+${span(sinceMs)}`;
    const [title, note] = (TELLINGS.get(event.type) ?? unknown)(event, incident);
    return h(
      "li",
      { class: tone(event.type) },
      h("div", {}, h("b", {}, title), h("time", { title: clock(event.time, "full") }, when)),
      note && h("p", {}, note),
      leftOver("Still running: thread", event.leakedThreads),
      leftOver("Still running:", event.notStopped),
      leftOver("Left running, as others may use it:", event.leftRunning ?? event.strayTasks),
    );
  };
  return panel(
    "Timeline",
    h(
      "ol.timeline",
      {},
      [...opening, ...events].map(entry),
      !incident.outcome && h("li.ongoing", {}, "Still open"),
    ),
  );
}

const leftOver = (title, workers) =>
  objects(workers).map(({ name, stuckAt }) =>
    h("p.error", {}, title, " ", name, stuckAt && [" at ", ltr(stuckAt)]),
  );
