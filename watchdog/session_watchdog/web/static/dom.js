// Builds elements, and updates the page in place. Text only ever becomes a text node.

import { hasRtl, isolateParts, startsRtl } from "./bidi.js";

const SVG_TAGS = new Set(["svg", "g", "rect", "path", "circle", "text", "title", "defs", "marker"]);
const TEXT_ONLY_TAGS = new Set(["text", "title", "option"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onclose"];
// What is invisible or reorders a line, except for the joiners that emoji and some scripts need.
const UNSAFE = /(?!\r\n|[\t\n\u200c\u200d\ufe00-\ufe0f])[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{DI}]/gu;

function escaped(character) {
  const digits = character.codePointAt(0).toString(16).padStart(4, "0");
  return digits.length > 4 ? `\\u{${digits}}` : `\\u${digits}`;
}

/** `h("a.row", {href}, ...children)`. A child that is null, undefined or false is left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name === "class") classes.push(value);
    else if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false) continue;
    element.append(child instanceof Node ? child : isolated(child, TEXT_ONLY_TAGS.has(tag)));
  }
  return element;
}

const safe = (value) => textOf(value).replace(UNSAFE, escaped);

function bdi(dir, ...content) {
  const element = Object.assign(document.createElement("bdi"), { dir });
  element.append(...content);
  return element;
}

/** Each child keeps its own direction, so pass users' values as children, not inside a template. */
function isolated(value, isTextOnly) {
  const text = safe(value);
  if (!hasRtl(text)) return text;
  if (isTextOnly) return `\u2068${text}\u2069`;
  return startsRtl(text) ? bdi("rtl", text) : ltr(text);
}

/** For code, JSON and the daemon's sentences: left to right, whichever value they begin with. */
export function ltr(value) {
  const text = safe(value);
  return hasRtl(text) ? bdi("ltr", ...isolateParts(text, (part) => bdi("rtl", part))) : text;
}

export const textOf = (value) =>
  typeof value === "object" ? JSON.stringify(value) : String(value);

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

/** Gives `parent` these children, keeping focus, selection, scrolling and what is unfolded. */
export function update(parent, children) {
  const existing = Map.groupBy(parent.childNodes, keyOf);
  const wanted = children.map((fresh) => {
    const kept = existing.get(keyOf(fresh))?.shift();
    return kept ? assimilate(kept, fresh) : fresh;
  });
  for (const node of [...existing.values()].flat()) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

function assimilate(kept, fresh) {
  if (kept instanceof Text) {
    if (kept.data !== fresh.data) kept.data = fresh.data;
    return kept;
  }
  const value = fresh.value;
  for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const wanted = fresh.getAttribute(name);
    if (name === "open" || wanted === kept.getAttribute(name)) continue;
    if (wanted === null) kept.removeAttribute(name);
    else kept.setAttribute(name, wanted);
  }
  for (const name of HANDLERS) kept[name] = fresh[name];
  update(kept, [...fresh.childNodes]);
  if (
    kept.matches("select, [type=search], [type=datetime-local]") &&
    kept !== document.activeElement
  ) {
    kept.value = value;
  }
  return kept;
}
