// What surrounds every page: the tabs, the namespace, and whether the data can be trusted.

import { signOut } from "./api.js";
import { h } from "./dom.js";
import { clock, count, number, span } from "./format.js";
import { icon, select } from "./parts/controls.js";
import { href } from "./route.js";
import { toggleTheme } from "./theme.js";
import { forgetLastPage } from "./visits.js";
import { words } from "./words.js";

export const TABS = [
  { page: "incidents", field: "openIncidents", tone: "bad" },
  { page: "sessions", field: "sessions", tone: "plain" },
  { page: "requests", field: "requests", tone: "warn" },
  { page: "silences", field: "silences", tone: "plain" },
];

export function title({ page }, overview, problem) {
  const mark = problem ? "(stale) " : overview?.openIncidents ? `(${overview.openIncidents}) ` : "";
  return `${mark}${words(page)} · Session Watchdog`;
}

export function frame(route, state, content, refresh) {
  const isStale = Boolean(state.problem && state.data);
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h("header.top", {}, h("div.bar", {}, bar(route, state, refresh)), mode(state)),
    h("div.banners", {}, banners(state)),
    h("main", { tabindex: -1, "data-key": state.subject, class: isStale && "stale" }, content),
    h("footer.shortcuts", {}, hint("1234", "pages"), hint("/", "search"), hint("jk", "rows")),
  ];
}

function mode({ overview }) {
  const meaning = " Hangs are reported, and the daemon aborts nothing.";
  return (
    overview?.observes &&
    overview.watched &&
    h("p.banner.done", {}, h("b", {}, "Observe mode."), meaning)
  );
}

function hint(keys, what) {
  const caps = [...keys].map((key) => h("kbd", {}, key));
  return h("span", {}, caps, what);
}

function bar(route, { overview, problem, error, data }, refresh) {
  const tabs = TABS.map(({ page, field, tone }) =>
    h(
      "a.tab",
      { href: href(page), "aria-current": page === route.page && "page" },
      words(page),
      overview?.[field] > 0 && h("span.count", { class: tone }, number(overview[field])),
    ),
  );
  const isDown = problem && (data || error?.status !== 404);
  const leave = () => (signOut(), forgetLastPage(), refresh());
  // It is also the way out of a namespace that this daemon does not serve.
  const home = overview?.namespaces.includes(overview.namespace)
    ? href("incidents")
    : "#/incidents";
  return [
    h("a.brand", { href: home }, logo(), h("span", {}, "Session Watchdog")),
    h("nav", { "aria-label": "Pages" }, tabs),
    h(
      "div.tools",
      {},
      overview && namespaces(route, overview),
      overview?.mayAct === false && h("span.badge.plain", {}, "Read only"),
      h(
        "span.pulse",
        { role: "status", class: isDown ? "bad" : "good" },
        isDown ? "Stale" : "Live",
      ),
      h("button.icon", { onclick: toggleTheme, ...named("Light or dark") }, icon("theme")),
      h("button.icon", { onclick: leave, ...named("Sign out") }, icon("leave")),
    ),
  ];
}

export const logo = () => h("img", { src: "static/icon.svg", alt: "", width: 26, height: 26 });
const named = (name) => ({ title: name, "aria-label": name });

function namespaces({ page }, { namespace, namespaces: all }) {
  if (all.length === 1) return h("span.namespace", { title: "Namespace" }, namespace);
  const go = (name) => location.assign(href(page, { namespace: name }));
  return select(
    "Namespace",
    namespace,
    [...new Set([...all, namespace])].map((name) => [name, name]),
    go,
  );
}

function banners({ problem, data, readAt, overview }) {
  const banner = (tone, lead, rest) =>
    h("p.banner", { class: tone, role: "alert", "data-key": lead }, h("b", {}, lead), " ", rest);
  if (problem) {
    const age = h("span", { "aria-hidden": "true" }, ` (${span(Date.now() - readAt)} ago)`);
    const when = [`It was last read at ${clock(readAt)}`, age, `. ${problem}`];
    return data && banner("bad", "This data is stale.", when);
  }
  return [
    overview?.watched === false &&
      banner("bad", "No daemon is watching this namespace.", "Hangs go unnoticed until one does."),
    overview?.isBacklog &&
      banner(
        "warn",
        "Alerts are held up.",
        `The broker has yet to take ${count(overview.unsentAlerts, "event")}.`,
      ),
  ];
}
