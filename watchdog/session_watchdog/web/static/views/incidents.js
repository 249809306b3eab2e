// Incidents by the line where they stuck, so that one outage reads as one problem.

import { get } from "../api.js";
import { h, ltr } from "../dom.js";
import { ago, clock, commonest, count, joined, number } from "../format.js";
import { empty, heading, indexNote, pager } from "../parts/controls.js";
import { filtersOf, incidentFilters } from "../parts/incident-filters.js";
import { plot, seriesOf } from "../parts/plot.js";
import { changed, href } from "../route.js";
import { badge, place, words } from "../words.js";

const GROUPS = 20;

export const load = ({ parameters }) =>
  get("page/groups", { ...filtersOf(parameters), limit: GROUPS });

export function render(data, { parameters }) {
  const isFiltered = ["q", "state", "service", "reason"].some((name) => parameters[name]);
  const calm = isFiltered || !data.index.complete ? "Incidents" : "No open incidents";
  const totals = `${count(data.incidents, "incident")} in ${count(data.total, "place")}`;
  return [
    heading(
      data.open ? count(data.open, "open incident") : calm,
      data.total > 0 && h("p", {}, totals),
    ),
    incidentFilters(parameters, data),
    indexNote(data.index),
    data.total > 0 && plot(data.plot),
    h(
      "div.groups",
      {},
      data.groups.map((each) => group(each, seriesOf(data.plot, each.place))),
    ),
    data.total === 0 &&
      data.index.complete &&
      (isFiltered
        ? empty("No incident matches", "Try fewer filters, or a longer period.")
        : empty(
            "Nothing has hung in this period",
            "When a session does, its stuck line shows here.",
          )),
    pager(data.total, GROUPS, parameters),
  ];
}

function group({ place: key, name, stuckAt, line, count: size, ...rest }, series) {
  const { standings, reasons, services, firstAtMs, latest } = rest;
  const isOpen = standings.open || standings.abort_failed;
  const first = href(`incidents/${latest[0].incidentId}`);
  const urgency = ["abort_failed", "open"];
  const names = Object.keys(standings).sort(
    (a, b) => urgency.includes(b) - urgency.includes(a) || a.localeCompare(b),
  );
  const about = [
    commonest(reasons, words),
    commonest(services),
    `${size > 1 ? "first " : ""}${ago(firstAtMs)}`,
  ];
  return h(
    "article.group.card",
    { "data-key": key, class: isOpen && "open" },
    h(
      "div.problem",
      {},
      h(
        "h2",
        {},
        h("span.swatch", { class: series }),
        h("a", { href: first, "data-row": true, title: key }, place(name)),
      ),
      // A snapshot may know better, as of a frozen process or of what blocked an event loop.
      line && line.at !== stuckAt && h("p.note", {}, "Its latest snapshot shows ", place(line.at)),
      line && h("code.line", {}, ltr(line.code)),
      h(
        "p.about",
        {},
        names.map((each) => badge(each, number(standings[each]))),
        h("span", {}, joined(about.filter(Boolean), " · ")),
      ),
    ),
    h(
      "div.members",
      {},
      latest.map(member),
      size > latest.length &&
        h("a.all", { href: changed({ place: key }) }, `All ${number(size)} incidents →`),
    ),
  );
}

const member = ({ incidentId, sessionId, atMs, standing }) =>
  h(
    "a.member",
    { href: href(`incidents/${incidentId}`), "data-key": incidentId },
    h("span.id", {}, sessionId || "No session"),
    h("time", { title: clock(atMs, "full") }, ago(atMs)),
    badge(standing),
  );
