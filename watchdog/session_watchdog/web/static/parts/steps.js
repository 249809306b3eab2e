// The run's recent and open steps, as bars on one axis of time.

import { h } from "../dom.js";
import { ago, count, objects, span } from "../format.js";
import { panel } from "./controls.js";

const RECENT_SHOWN = 12;
const KINDS = new Map([
  ["wait", "waiting for "],
  ["session", "child session "],
]);

const ms = (value) => (Number.isFinite(value) ? value : 0);

/** `stalled` is an index among the open steps, or null. */
export function steps(snapshot, stalled) {
  const [recent, open] = [objects(snapshot.recentSteps), objects(snapshot.openSteps)];
  if (recent.length + open.length === 0) return null;
  const endMs = ms(snapshot.ageMs);
  const starts = [
    ...recent.map((step) => ms(step.startMs)),
    ...open.map((step) => endMs - ms(step.ageMs)),
  ];
  const beginMs = Math.max(Math.min(...starts), 0);
  const share = (length) => (100 * length) / Math.max(endMs - beginMs, 1);

  function bar(tone, startMs, lengthMs) {
    const x = Math.min(Math.max(share(startMs - beginMs), 0), 99.4);
    const width = Math.min(Math.max(share(lengthMs), 0.6), 100 - x);
    return h("rect", { class: tone, x: `${x}%`, width: `${width}%`, height: "100%", rx: 3 });
  }

  const row = (tone, name, bars, lengthMs, detail) =>
    h(
      "li.step",
      { class: tone },
      h("span.name", {}, name),
      h("svg", { "aria-hidden": "true" }, bars),
      h("span.took", {}, span(lengthMs)),
      detail && h("span.detail", {}, detail),
    );

  const ended = recent.map(({ name, startMs, durationMs, failed }) => {
    const bars = bar(failed ? "failed" : "ended", ms(startMs), ms(durationMs));
    return row(failed && "failed", [name, Boolean(failed) && " (failed)"], bars, durationMs);
  });
  const running = open.map((step, index) => {
    const isStalled = index === stalled;
    const bars = [
      bar("running", endMs - ms(step.ageMs), ms(step.ageMs)),
      bar(isStalled ? "stalled" : "quiet", endMs - ms(step.inactiveMs), ms(step.inactiveMs)),
    ];
    const detail = [
      `had been quiet for ${span(step.inactiveMs)}`,
      step.idleMs != null && `idle limit ${span(step.idleMs)}`,
      step.timeoutMs != null && `timeout ${span(step.timeoutMs)}`,
    ];
    const indent = "· ".repeat(Math.min(Math.max(ms(step.depth), 0), 8));
    const name = [indent, KINDS.get(step.kind), step.name, step.on && [" on ", step.on]];
    return row(isStalled && "stalled", name, bars, step.ageMs, detail.filter(Boolean).join(" · "));
  });
  const earlier = ended.slice(0, -RECENT_SHOWN);
  return panel(
    "Steps",
    open.length > 0 && h("p.note", {}, "As of the snapshot, ", ago(snapshot.time), "."),
    earlier.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, count(earlier.length, "earlier step")),
        h("ol.steps", {}, earlier),
      ),
    h("ol.steps", {}, ended.slice(-RECENT_SHOWN), running),
  );
}
