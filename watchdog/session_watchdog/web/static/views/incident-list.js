// Every incident of one place.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, clock, count } from "../format.js";
import { cell, empty, heading, indexNote, pager, table } from "../parts/controls.js";
import { filtersOf, incidentFilters } from "../parts/incident-filters.js";
import { changed, href } from "../route.js";
import { badge, place, standingOf, words } from "../words.js";

const ROWS = 50;
const COLUMNS = ["Session", "Outcome", "Reason", "Step", "Service", "Opened"];

export const load = ({ parameters }) => get("incidents", { ...filtersOf(parameters), limit: ROWS });

export function render({ incidents, total, index }, { parameters }) {
  return [
    h("a.back", { href: changed({ place: null }) }, "← Incidents"),
    heading(place(parameters.place), h("p", {}, count(total, "incident"))),
    incidentFilters(parameters),
    indexNote(index),
    incidents.length > 0
      ? table(COLUMNS, incidents.map(row))
      : index.complete && empty("No incident matches", "Try fewer filters, or a longer period."),
    pager(total, ROWS, parameters),
  ];
}

function row(incident) {
  const link = { href: href(`incidents/${incident.incidentId}`), "data-row": true };
  return h(
    "tr",
    { "data-key": incident.incidentId },
    cell(null, h("a.id", link, incident.sessionId ?? "No session")),
    cell(null, badge(standingOf(incident))),
    cell("Reason", words(incident.reason)),
    cell("Step", incident.stagnantStep),
    cell("Service", incident.service, h("small", {}, incident.host)),
    cell("Opened", h("time", { title: clock(incident.time, "full") }, ago(incident.time))),
  );
}
