// An incident's events, oldest first.

import { h, ltr } from "../dom.js";
import { clock, objects, span } from "../format.js";
import { tone, words } from "../words.js";
import { panel } from "./controls.js";

const TOLD_ELSEWHERE = ["deadlock_detected", "snapshot_exported"];

export function timeline(incident, events) {
  const hasVerdict = events.some((event) => event.type === "deadlock_detected");
  const opening = hasVerdict ? [] : [{ type: "opened", time: incident.time }];
  const entry = (event, index) => {
    const sinceMs = Math.max(new Date(event.time) - new Date(incident.time), 0);
    const when = index === 0 ? clock(event.time) : `+${span(sinceMs)}`;
    return h(
      "li",
      { class: tone(event.type) },
      h(
        "div",
        {},
        h("b", {}, words(event.type)),
        h("time", { title: clock(event.time, "full") }, when),
      ),
      event.summary && !TOLD_ELSEWHERE.includes(event.type) && h("p", {}, ltr(event.summary)),
      leftOver("Leaked thread", event.leakedThreads),
      leftOver("Not stopped:", event.notStopped),
      leftOver("Left running:", event.leftRunning ?? event.strayTasks),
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
