// The product's vocabulary as words and colours. What is unknown is shown as it came.

import { h, ltr } from "./dom.js";
import { number } from "./format.js";

const TONES = new Map(
  Object.entries({
    bad: "BLOCKED open abort_failed session_lost deadlock_detected denied exhausted",
    warn: "WAITING TERMINATED pending snapshot_failed stall_warning low half_open",
    good: "BUSY step_recovered session_recovered approved",
    done: "session_aborted",
  }).flatMap(([tone, names]) => names.split(" ").map((name) => [name, tone])),
);

export const tone = (name) => TONES.get(name) ?? "plain";

export function words(name) {
  const text = String(name ?? "unknown")
    .replaceAll("_", " ")
    .toLowerCase();
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** "Recovered" is for a session that moved on by itself. One that lost only a step was saved. */
export const standingWords = (name) =>
  name === "step_recovered" ? "Saved" : words(String(name).replace(/^session_/, ""));

/** A status, or how an incident or a request stands. */
export function badge(name, size) {
  const text = standingWords(name);
  return h("span.badge", { class: tone(name) }, size ? `${size} ${text.toLowerCase()}` : text);
}

export const standingOf = (incident) =>
  incident.outcome ?? (incident.abortFailed ? "abort_failed" : "open");

/** What else there is to know of an incident at a glance. For a group, they are counts. */
export function marks({ wouldAbort, silenced }) {
  const mark = (value, kind, text) =>
    Boolean(value) &&
    h(
      "span.badge",
      { class: kind },
      typeof value === "number" ? `${number(value)} ${text}` : words(text),
    );
  return [mark(wouldAbort, "warn", "would have been aborted"), mark(silenced, "plain", "silenced")];
}

/** `agent.py:57 in answer`, with the file and line standing out. */
export function place(text) {
  const [, line, inside] = /^(.+:\d+)( in .+)$/s.exec(text) ?? [];
  return h("span.place", {}, line ? [h("b", {}, ltr(line)), ltr(inside)] : h("b", {}, ltr(text)));
}

export const provider = (name) => h("span.place", {}, "Waiting for ", h("b", {}, name));
