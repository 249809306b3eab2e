// The small pieces that the pages share.

import { h } from "../dom.js";
import { count, number, span } from "../format.js";
import { changed, filter } from "../route.js";

const TYPING_MS = 200;
const INDEX_AGE_MS_NOTED = 5000;
const ICONS = {
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9Z",
  leave: "M9 4H6a2 2 0 0 0-2 2v12a2 2 0 0 0 2 2h3M16 8l4 4-4 4M20 12H9",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14ZM20 20l-4-4",
};
let typing;

addEventListener("hashchange", () => clearTimeout(typing));

export const icon = (name) =>
  h("svg.glyph", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export function search(placeholder, value) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => filter({ q: target.value }), TYPING_MS);
  };
  const field = { type: "search", "aria-label": "Search", maxlength: 500, spellcheck: "false" };
  const input = h("input", { ...field, placeholder, value, oninput });
  return h("label.search", {}, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** `options` are `[value, text]`. */
export function select(label, chosen, options, choose) {
  return h(
    "select",
    { "aria-label": label, "data-key": label, onchange: ({ target }) => choose(target.value) },
    options.map(([value, text]) =>
      h("option", { value, selected: value === chosen, "data-key": value }, text),
    ),
  );
}

/** Filters by one of the keys of `counts`. */
export function pick(name, counts, parameters, word = (each) => each) {
  const chosen = parameters[name] ?? "";
  const names = [...new Set([...Object.keys(counts), chosen])].filter(Boolean).sort();
  const options = [["", `Any ${name}`], ...names.map((each) => [each, word(each)])];
  return select(`Filter by ${name}`, chosen, options, (value) => filter({ [name]: value }));
}

/** `options` are `[value, ...content]`. */
export function segments(name, parameters, options) {
  const button = ([value, ...content]) => {
    const pressed = String((parameters[name] ?? "") === value);
    const onclick = () => filter({ [name]: value });
    return h("button", { "aria-pressed": pressed, "data-key": value, onclick }, content);
  };
  return h("div.segments", { role: "group", "aria-label": name }, options.map(button));
}

export function pager(total, size, parameters) {
  const offset = Number(parameters.offset) || 0;
  if (offset === 0 && total <= size) return null;
  const step = (text, to, isThere) => {
    const onclick = () => location.assign(changed({ offset: to || null }));
    return h("button", { onclick, disabled: !isThere }, text);
  };
  const range = `${number(Math.min(offset + 1, total))}–${number(Math.min(offset + size, total))}`;
  return h(
    "div.pager",
    {},
    h("span", {}, `${range} of ${number(total)}`),
    step("Previous", Math.max(Math.min(offset, total) - size, 0), offset > 0),
    step("Next", offset + size, offset + size < total),
  );
}

/** Says how far the order and the counts can be trusted. The rows themselves are always fresh. */
export function indexNote({ complete, ageMs, unreadable }) {
  const notes = [
    !complete && "Still reading this namespace, so the counts are too low.",
    ageMs > INDEX_AGE_MS_NOTED && `Counts and order are up to ${span(ageMs)} old.`,
    unreadable > 0 && `${count(unreadable, "record")} cannot be read.`,
  ].filter(Boolean);
  return notes.length > 0 && h("p.note", {}, notes.join(" "));
}

export const heading = (text, ...rest) => h("div.heading", {}, h("h1", {}, text), rest);

export const empty = (title, text) => h("div.empty.card", {}, h("h2", {}, title), h("p", {}, text));

export const panel = (title, ...content) =>
  h("section.panel.card", { "data-key": title }, h("h2", {}, title), content);

export const labels = (pairs) =>
  Object.entries(pairs ?? {}).map(([name, value]) => h("span.label", {}, name, "=", value));

/** `[name, value]` rows. One without a value is left out. */
export function facts(rows) {
  const given = rows.filter(([, value]) => value != null && value !== false && value.length !== 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map((name) => h("th", { scope: "col" }, name)),
  );
  return h("div.table.card", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, rows)));
}

/** In a narrow window a row becomes a card, and `name` is written before the cell. */
export const cell = (name, ...content) => h("td", { "data-name": name }, content);
