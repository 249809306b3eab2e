// Every incident of one line or one provider.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, clock, count } from "../format.js";
import { cell, empty, heading, indexNote, pager, table } from "../parts/controls.js";
import { filtersOf, incidentFilters } from "../parts/incident-filters.js";
import { changed, href } from "../route.js";
import { backLink } from "../visits.js";
import { badge, marks, place, provider, standingOf, words } from "../words.js";

const ROWS = 50;
const COLUMNS = ["Session", "Outcome", "Reason", "Step", "Service", "Opened"];

export const problemOf = (parameters) => parameters.place || parameters.peer || parameters.model;

export const load = ({ parameters }) => get("incidents", { ...filtersOf(parameters), limit: ROWS });

export function render({ incidents, total, index }, { parameters }) {
  return [
    backLink(changed({ place: null, peer: null, model: null })),
    heading(
      (parameters.place ? place : provider)(problemOf(parameters)),
      h("p", {}, count(total, "incident")),
    ),
    incidentFilters(parameters),
    indexNote(index),
    incidents.length > 0
      ? incidentTable(incidents)
      : index.complete && empty("No incident matches", "Try fewer filters, or a longer period."),
    pager(total, ROWS, parameters),
  ];
}

export const incidentTable = (incidents) => table(COLUMNS, incidents.map(row));

function row(incident) {
  const link = { href: href(`incidents/${incident.incidentId}`), "data-row": true };
  return h(
    "tr",
    { "data-key": incident.incidentId },
    cell(
      null,
      h("a.id", link, incident.sessionId ?? "No session"),
      h("div.marks", {}, marks(incident)),
    ),
    cell(null, badge(standingOf(incident))),
    cell("Reason", words(incident.reason)),
    cell(
      "Step",
      incident.stagnantStep,
      incident.stuckAt && h("small", {}, place(incident.stuckAt)),
    ),
    cell("Service", incident.service, h("small", {}, incident.host)),
    cell("Opened", h("time", { title: clock(incident.time, "full") }, ago(incident.time))),
  );
}
