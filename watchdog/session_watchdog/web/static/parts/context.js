// The rest of a snapshot: last output, spending, guarded calls, child processes and notes.

import { h, ltr } from "../dom.js";
import { isObject, number, objects } from "../format.js";
import { badge, words } from "../words.js";
import { facts, panel } from "./controls.js";

export const context = (snapshot) =>
  [lastOutput, budget, guards, children, notes].map((part) => part(snapshot));

/** Any JSON: an object as named rows, and the rest as it would be written. */
export function value(given) {
  const leaf = (each) => (typeof each === "string" ? each : ltr(JSON.stringify(each, null, 2)));
  if (!isObject(given) || Object.keys(given).length === 0) return h("pre", {}, leaf(given));
  return facts(Object.entries(given).map(([name, each]) => [name, h("pre", {}, leaf(each))]));
}

function lastOutput({ lastOutput: lines }) {
  return Array.isArray(lines) && lines.length > 0 && panel("Last output", value(lines.join("\n")));
}

function budget({ budget: spent, sessionId }) {
  if (!isObject(spent)) return null;
  const limits = objects(spent.limits).map((limit) => [
    ["Limit on ", limit.measure],
    [
      [limit.spent, " of ", limit.limit, " ", limit.state !== "ok" && badge(limit.state)],
      limit.sessionId !== sessionId && [" (budget of ", limit.sessionId, ")"],
    ],
  ]);
  const totals = [
    ["Tokens", number(spent.tokens)],
    ["Cost", ["$", spent.usd]],
    ["Steps", spent.steps],
  ];
  return panel("Spent", facts([...totals, ...limits]));
}

function guards(snapshot) {
  const calls = objects(snapshot.guards).map(
    ({ name, state, attempts, attemptsMax, breaker, errors }) =>
      h(
        "li",
        {},
        h("b", {}, name),
        h(
          "p",
          {},
          [words(state), ", attempt ", attempts, attemptsMax && [" of ", attemptsMax]],
          breaker && [", breaker ", words(breaker.state).toLowerCase()],
        ),
        objects(errors).map(({ attempt, exception, message }) =>
          h("p.error", {}, attempt, ". ", exception, message && [": ", message]),
        ),
      ),
  );
  return calls.length > 0 && panel("Guarded calls", h("ul.items", {}, calls));
}

function children(snapshot) {
  const items = objects(snapshot.children).map(({ pid, command, state, waitsIn }) =>
    h(
      "li",
      {},
      h("code", {}, ltr(command)),
      h("p", {}, "pid ", pid, ", state ", state, waitsIn && [", in ", waitsIn]),
    ),
  );
  return items.length > 0 && panel("Child processes", h("ul.items", {}, items));
}

function notes({ notes: given }) {
  return isObject(given) && Object.keys(given).length > 0 && panel("Notes", value(given));
}
