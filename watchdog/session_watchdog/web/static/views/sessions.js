// The live sessions, blocked ones first.

import { runButtons } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, number, span } from "../format.js";
import {
  cell,
  empty,
  heading,
  indexNote,
  labels,
  pager,
  pick,
  search,
  segments,
  table,
} from "../parts/controls.js";
import { exactMatches, withExact } from "../parts/exact.js";
import { href, sessionHref } from "../route.js";
import { viewer } from "../viewer.js";
import { badge, marks, place, words } from "../words.js";

const ROWS = 50;
const COLUMNS = ["Session", "Status", "Phase", "Step", "Time left", "Age", "Service"];
const AT_LEAST = "Until its nearest limit. The agent reports progress only when that draws near.";

export function load({ parameters: { q, status, service, offset } }) {
  return withExact(get("sessions", { q, status, service, offset, limit: ROWS }), { q });
}

export function render({ sessions, total, statuses, services, index, exact }, { parameters }) {
  const all = Object.values(statuses).reduce((a, b) => a + b, 0);
  const isFiltered = ["q", "status", "service", "offset"].some((name) => parameters[name]);
  const options = Object.entries(statuses)
    .filter(([name, size]) => name !== "TERMINATED" || size > 0 || parameters.status === name)
    .map(([name, size]) => [name, words(name), h("small", {}, number(size))]);
  return [
    heading(count(all, parameters.q || parameters.service ? "matching session" : "live session")),
    h(
      "div.toolbar",
      {},
      search("Any id, step, host, label=value", parameters.q),
      segments("status", parameters, [["", "All"], ...options]),
      pick("service", services, parameters),
    ),
    exactMatches(
      exact,
      sessions.map((run) => run.runId),
    ),
    indexNote(index),
    sessions.length > 0
      ? runTable(sessions)
      : index.complete &&
        (isFiltered
          ? empty("No live session matches", "It may have ended. Try fewer filters.")
          : empty("No live sessions", "One shows here as soon as an agent enters wd.session(…).")),
    pager(total, ROWS, parameters),
  ];
}

export const runTable = (runs) =>
  table(viewer.mayAct ? [...COLUMNS, "Actions"] : COLUMNS, runs.map(row));

function row(run) {
  const incident = (content) =>
    run.incidentId ? h("a", { href: href(`incidents/${run.incidentId}`) }, content) : content;
  const parent = run.parentSessionId ?? run.parentRunId;
  return h(
    "tr",
    {
      "data-key": run.runId,
      "data-row": true,
      tabindex: -1,
      class: run.status === "BLOCKED" && "blocked",
    },
    cell(
      null,
      run.sessionId === null
        ? h("span.id", {}, incident("No session"))
        : h("a.id", { href: sessionHref(run.sessionId), title: `Run ${run.runId}` }, run.sessionId),
      parent && h("small", {}, "child of ", parent),
      Object.keys(run.labels).length > 0 && h("div.labels", {}, labels(run.labels)),
      h("div.marks", {}, marks(run)),
    ),
    cell(
      null,
      incident(badge(run.status)),
      run.silent && h("small", {}, "process silent"),
      run.observe && h("small", {}, "observe only"),
    ),
    cell("Phase", run.phase && words(run.phase)),
    cell("Step", run.step, run.stuckAt && h("small.error", {}, incident(place(run.stuckAt)))),
    cell("Time left", timeLeft(run)),
    cell("Age", span(run.ageMs)),
    cell("Service", run.service, h("small", {}, run.host, " · ", run.pid)),
    viewer.mayAct && cell(null, h("div.buttons", {}, runButtons(run))),
  );
}

function timeLeft({ status, timeLeftMs }) {
  if (status === "BLOCKED" || status === "TERMINATED") return null;
  if (timeLeftMs === null) return "no limit";
  return h("span", { title: AT_LEAST }, status !== "WAITING" && "≥ ", span(timeLeftMs));
}
