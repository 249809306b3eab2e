// The filters that both lists of incidents share.

import { h } from "../dom.js";
import { filter } from "../route.js";
import { words } from "../words.js";
import { pick, search, segments, select } from "./controls.js";

const DAY = "86400";
const PERIODS = [
  ["3600", "Last hour"],
  [DAY, "Last 24 hours"],
  ["604800", "Last 7 days"],
  ["0", "All time"],
];

export function filtersOf({ q, state, reason, service, place, offset, since = DAY }) {
  return { q, state, reason, service, place, offset, since };
}

/** Without counts to choose from, a filter shows only while it is set. */
export function incidentFilters(parameters, { services, reasons } = {}) {
  return h(
    "div.toolbar",
    {},
    search("Line, session, step, label", parameters.q),
    segments("state", parameters, [
      ["", "All"],
      ["open", "Open"],
      ["closed", "Closed"],
    ]),
    (services || parameters.service) && pick("service", services ?? {}, parameters),
    (reasons || parameters.reason) && pick("reason", reasons ?? {}, parameters, words),
    select("Period", filtersOf(parameters).since, PERIODS, (since) => filter({ since })),
  );
}
