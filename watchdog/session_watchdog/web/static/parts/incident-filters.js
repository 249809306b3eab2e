// The filters that both lists of incidents share.

import { h } from "../dom.js";
import { filter } from "../route.js";
import { standingWords, words } from "../words.js";
import { pick, search, segments, select } from "./controls.js";

const DAY = "86400";
const CUSTOM = "custom";
const PERIODS = [
  ["3600", "Last hour"],
  [DAY, "Last 24 hours"],
  ["604800", "Last 7 days"],
  ["2592000", "Last 30 days"],
  ["0", "All time"],
  [CUSTOM, "From… to…"],
];

const FILTERS = "q state outcome reason service place peer model offset until".split(" ");

export const filtersOf = (parameters) => ({
  ...Object.fromEntries(FILTERS.map((name) => [name, parameters[name]])),
  since: parameters.since ?? (parameters.until ? "0" : DAY),
});

/** Without counts to choose from, a filter shows only while it is set. */
export function incidentFilters(parameters, { services, reasons, outcomes } = {}) {
  return h(
    "div.toolbar",
    {},
    search("Any id, line, host, label", parameters.q),
    segments("state", parameters, [
      ["", "All"],
      ["open", "Open"],
      ["closed", "Closed"],
    ]),
    (services || parameters.service) && pick("service", services ?? {}, parameters),
    (reasons || parameters.reason) && pick("reason", reasons ?? {}, parameters, words),
    (outcomes || parameters.outcome) && pick("outcome", outcomes ?? {}, parameters, standingWords),
    period(filtersOf(parameters)),
  );
}

function period({ since, until }) {
  const isCustom = Boolean(until || local(since));
  // An address may have been typed, with a period such as 2h.
  const isListed = isCustom || PERIODS.some(([value]) => value === since);
  const options = isListed ? PERIODS : [[since, `Last ${since}`], ...PERIODS];
  const yesterday = () => new Date(Math.floor(Date.now() / 60_000 - 1440) * 60_000).toISOString();
  const choose = (value) => filter({ since: value === CUSTOM ? yesterday() : value, until: null });
  return [
    select("Period", isCustom ? CUSTOM : since, options, choose),
    isCustom &&
      h(
        "div.moments",
        {},
        moment(
          "From",
          since,
          (value) => !until || value < until,
          (value) => ({ since: value ?? 0 }),
        ),
        moment(
          "To",
          until,
          (value) => !local(since) || value > since,
          (value) => ({ until: value }),
        ),
      ),
  ];
}

function moment(label, time, isInOrder, changes) {
  function onchange({ target }) {
    const value = target.value ? new Date(target.value).toISOString() : null;
    target.setCustomValidity(!value || isInOrder(value) ? "" : "From must be before To.");
    if (target.checkValidity()) filter(changes(value));
  }
  const field = {
    type: "datetime-local",
    min: "2000-01-01T00:00",
    max: "9999-01-01T00:00",
    step: "any",
  };
  return h(
    "label",
    { "data-key": label },
    label,
    h("input", { ...field, value: local(time), onchange }),
  );
}

/** As an input takes it, or null if it is not a time. */
function local(time) {
  const date = new Date(/^\d{4}-/.test(time) ? time : NaN);
  if (Number.isNaN(date.getTime())) return null;
  const text = new Date(date - date.getTimezoneOffset() * 60_000).toISOString();
  return text.slice(0, date.getSeconds() ? 19 : 16);
}
