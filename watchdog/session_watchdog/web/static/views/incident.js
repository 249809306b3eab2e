// One incident, or a snapshot that an operator took outside any.

import { download, runButtons } from "../actions.js";
import { get } from "../api.js";
import { h, ltr, textOf } from "../dom.js";
import { ago, clock, isObject, span } from "../format.js";
import { context } from "../parts/context.js";
import { facts, labels, panel } from "../parts/controls.js";
import { cycle } from "../parts/cycle.js";
import { stacks } from "../parts/stacks.js";
import { steps } from "../parts/steps.js";
import { timeline } from "../parts/timeline.js";
import { href, sessionHref } from "../route.js";
import { silence } from "../silence.js";
import { viewer } from "../viewer.js";
import { backLink } from "../visits.js";
import { badge, marks, place, standingOf, words } from "../words.js";

const SNAPSHOT_VERSION = 1;
// These stop, or look at, a session that may well be moving.
const NOT_STUCK = ["operator", "parent_aborted", "budget_exhausted"];

export const load = ({ id }) => get(`incidents/${encodeURIComponent(id)}`);

export function render(data, { id }) {
  const { incident, snapshot, run } = data;
  const about = incident ?? snapshot;
  const isStuck = !NOT_STUCK.includes(about.reason);
  return [
    backLink(href(incident ? "incidents" : "sessions")),
    h(
      "div.heading",
      {},
      h("h1.id", {}, about.sessionId ?? "No session"),
      badge(incident ? standingOf(incident) : "snapshot"),
      incident && marks(incident),
      h("p", {}, incident && `${words(about.reason)} · `, ago(about.time)),
      h(
        "div.buttons",
        {},
        snapshot && h("button", { onclick: () => download(id) }, "Download snapshot"),
        incident &&
          viewer.mayAct &&
          h("button", { onclick: () => silence(incident, data.place) }, "Silence"),
        run && runButtons(run),
      ),
    ),
    culprit(data, isStuck),
    h(
      "div.columns",
      {},
      h(
        "div",
        {},
        Array.isArray(incident?.cycle) && cycle(incident.cycle, incident.summary),
        snapshot
          ? [
              steps(snapshot, isStuck ? data.stalledStep : null),
              stacks(snapshot),
              caveats(snapshot),
            ]
          : noSnapshot(data),
      ),
      h(
        "div",
        {},
        incident && timeline(incident, data.timeline),
        details(about, data, id),
        snapshot && context(snapshot),
      ),
    ),
  ];
}

function culprit({ incident, snapshot, stuckCode, place: group }, isStuck) {
  const stuckAt = snapshot?.stuckAt ?? incident?.stuckAt;
  const hasGroup = stuckAt && stuckAt === incident?.stuckAt;
  const others = href("incidents", { place: group, since: 0 });
  return h(
    "section.hero.card",
    { class: isStuck && "stuck" },
    stuckAt && [h("h2", {}, isStuck ? "Stuck at" : "It was at"), place(textOf(stuckAt))],
    !stuckAt && h("h2", {}, "No line of your own code is known"),
    stuckCode && h("code.line", {}, ltr(stuckCode)),
    incident && !incident.cycle && h("p", {}, ltr(incident.summary)),
    hasGroup && h("a.all", { href: others }, "All incidents at this line →"),
  );
}

function details(about, { snapshot, run, quietMs, silence: inForce }, id) {
  const before = about.inactiveDurationMs;
  const link = (to, text) => text && h("a.link", { href: to }, text);
  const others = (name) => link(href("incidents", { [name]: about[name], since: 0 }), about[name]);
  return panel(
    "Details",
    facts([
      ["Session", link(sessionHref(about.sessionId), about.sessionId)],
      [
        "Now",
        run && [badge(run.status), run.observe && " observe only", run.silent && " process silent"],
      ],
      [
        "Silenced",
        isObject(about.silenced) && [
          ["By ", about.silenced.by, about.silenced.comment && [": ", about.silenced.comment]],
          h(
            "div",
            {},
            inForce
              ? link(href("silences"), `Ends in ${span(inForce.leftMs)}`)
              : "The silence has ended.",
          ),
        ],
      ],
      ["Service", about.service],
      ["Process", about.pid != null && ["pid ", about.pid, " on ", about.host]],
      ["Step", about.stagnantStep],
      ["Model", others("model")],
      ["Waiting for", others("peer")],
      ["Phase", about.phase && words(about.phase)],
      ["Unmet", Array.isArray(about.unmet) && about.unmet.map((check) => h("div", {}, check))],
      ["File", about.stuckFile && h("code", {}, ltr(about.stuckFile))],
      quietMs === null
        ? ["Was quiet for", before != null && `${span(before)}, when this opened`]
        : ["Quiet for", span(quietMs)],
      run?.ageMs != null
        ? ["Run's age", span(run.ageMs)]
        : ["Run's age", snapshot?.ageMs != null && `${span(snapshot.ageMs)}, at the snapshot`],
      ["Time", clock(about.time, "full")],
      ["Labels", isObject(about.labels) && labels(about.labels)],
      ["Trace", about.traceId && h("code", {}, about.traceId)],
      ["Run", about.runId && h("code", {}, about.runId)],
      ["Id", h("code", {}, id)],
    ]),
  );
}

function caveats({ schemaVersion, takenBy, cuts }) {
  const cut = Object.entries(isObject(cuts) ? cuts : {}).map(
    ([part, n]) => `${textOf(n)} of its ${part}`,
  );
  const notes = [
    schemaVersion !== SNAPSHOT_VERSION &&
      "This snapshot is in another format. Upgrade to see all of it.",
    takenBy === "supervisor" && "Taken from outside the process, so it has no tasks.",
    cut.length > 0 && `Cut to keep the snapshot within its limits: ${cut.join(", ")}.`,
  ];
  return notes.filter(Boolean).map((text) => h("p.note", {}, text));
}

function noSnapshot({ incident }) {
  let why = incident.outcome ? "There is no snapshot." : "No snapshot has arrived yet.";
  if (incident.snapshotPath) {
    why = `It has left Redis. Look for ${incident.snapshotPath} on the host of the daemon that led then.`;
  } else if (incident.reason === "process_silent") {
    const run = h("code", {}, "session-watchdog run");
    why = ["A silent process cannot take one. Under ", run, ", its stacks are taken from outside."];
  }
  return panel("Snapshot", h("p", {}, why));
}
