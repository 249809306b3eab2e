// Incidents by the line or the provider that they stuck on, so that one outage reads as one problem.

import { get } from "../api.js";
import { h, ltr } from "../dom.js";
import { ago, clock, commonest, count, joined, number } from "../format.js";
import { empty, heading, indexNote, pager } from "../parts/controls.js";
import { exactMatches, withExact } from "../parts/exact.js";
import { filtersOf, incidentFilters } from "../parts/incident-filters.js";
import { plot, seriesClass } from "../parts/plot.js";
import { changed, href } from "../route.js";
import { badge, marks, place, provider, words } from "../words.js";

const GROUPS = 20;
// Whether a hang cost one step, or the whole session.
const FATES = ["step_recovered", "session_aborted", "session_lost"];

export const load = ({ parameters }) =>
  withExact(get("page/groups", { ...filtersOf(parameters), limit: GROUPS }), parameters);

export function render(data, { parameters }) {
  const isFiltered = ["q", "state", "service", "reason", "outcome", "until"].some(
    (name) => parameters[name],
  );
  const calm = isFiltered || !data.index.complete ? "Incidents" : "No open incidents";
  const totals = `${count(data.incidents, "incident")} in ${count(data.total, "group")}`;
  const listed = data.groups.flatMap(({ latest }) => latest.map((each) => each.incidentId));
  return [
    heading(
      data.open ? count(data.open, "open incident") : calm,
      data.total > 0 && h("p", {}, totals),
      FATES.map((each) => each in data.standings && badge(each, number(data.standings[each]))),
    ),
    incidentFilters(parameters, data),
    exactMatches(data.exact, listed),
    indexNote(data.index),
    data.total > 0 && plot(data.plot),
    h("div.groups", {}, data.groups.map(group)),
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

function group({ place: key, peer, model, name, stuckAt, line, count: size, ...rest }) {
  const { standings, reasons, services, places, peers, models, firstAtMs, latest, series } = rest;
  const all = changed({ place: key, peer, model });
  const isOpen = standings.open || standings.abort_failed;
  const first = href(`incidents/${latest[0].incidentId}`);
  const urgency = ["abort_failed", "open"];
  const names = Object.keys(standings).sort(
    (a, b) => urgency.includes(b) - urgency.includes(a) || a.localeCompare(b),
  );
  const about = [
    commonest(reasons, words),
    commonest(services),
    key && commonest(peers),
    !model && commonest(models),
    `${size > 1 ? "first " : ""}${ago(firstAtMs)}`,
  ];
  return h(
    "article.group.card",
    { "data-key": JSON.stringify([key, peer, model]), class: isOpen && "open" },
    h(
      "div.problem",
      {},
      h(
        "h2",
        {},
        h("span.swatch", { class: seriesClass(series) }),
        key
          ? h("a", { href: first, "data-key": "latest", "data-row": true, title: key }, place(name))
          : h("a", { href: all, "data-row": true }, provider(name)),
      ),
      // A snapshot may know better, as of a frozen process or of what blocked an event loop.
      line && line.at !== stuckAt && h("p.note", {}, "Its latest snapshot shows ", place(line.at)),
      line && h("code.line", {}, ltr(line.code)),
      !key && h("p.note", {}, "At ", commonest(places, place)),
      h(
        "p.about",
        {},
        names.map((each) => badge(each, number(standings[each]))),
        marks(rest),
        h("span", {}, joined(about.filter(Boolean), " · ")),
      ),
    ),
    h(
      "div.members",
      {},
      latest.map(member),
      rest.all > latest.length && h("a.all", { href: all }, `All ${number(rest.all)} incidents →`),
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
