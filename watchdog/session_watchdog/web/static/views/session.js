// One session: its live runs, and every incident that it has had.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { indexNote, pager } from "../parts/controls.js";
import { href } from "../route.js";
import { backLink } from "../visits.js";
import { incidentTable } from "./incident-list.js";
import { runTable } from "./sessions.js";

const ROWS = 50;

export async function load({ parameters: { session, offset } }) {
  const [live, past] = await Promise.all([
    get("sessions", { session, limit: ROWS }),
    get("incidents", { session, offset, limit: ROWS }),
  ]);
  return { live, past };
}

export function render({ live, past }, { parameters }) {
  const state = live.total ? count(live.total, "live run") : "Not running now";
  return [
    backLink(href("sessions")),
    h("div.heading", {}, h("h1.id", {}, parameters.session), h("p", {}, state)),
    live.sessions.length > 0 && runTable(live.sessions),
    h("h2.section", {}, past.total ? count(past.total, "incident") : "No incidents"),
    indexNote(past.index),
    past.incidents.length > 0 && incidentTable(past.incidents),
    pager(past.total, ROWS, parameters),
  ];
}
