// Remembers where the user was on each page of the history, and which page they saw last.

import { h } from "./dom.js";
import { named, nameOf } from "./focus.js";
import { parse } from "./route.js";
import { words } from "./words.js";

const POSITIONS = "session-watchdog 1 positions";
const LAST_PAGE = `session-watchdog 1 page ${location.pathname}`;
const POSITIONS_MAX = 50;
// After longer, a new sign-in is not the same piece of work.
const LAST_PAGE_MS_MAX = 3_600_000;

// The browser would scroll before the page has its rows.
history.scrollRestoration = "manual";

let here = null;

const positions = () => new Map(JSON.parse(sessionStorage.getItem(POSITIONS)));

/** Returns whether this is another entry of the history, which a change of filter is not. */
export function arrive() {
  if (!history.state?.id) {
    const from = here?.hash === location.hash ? null : here?.hash;
    history.replaceState({ id: crypto.getRandomValues(new Uint32Array(2)).join(), from }, "");
  }
  const isOther = history.state.id !== here?.id;
  here = { id: history.state.id, hash: location.hash };
  return isOther;
}

const topOf = (element) => element.getBoundingClientRect().top;

/** Rows come and go, so it notes where one stands: that with the focus, or else the first in view. */
export function savePosition() {
  const [all, focused] = [positions(), document.activeElement];
  const rows = scrollY > 0 ? document.querySelectorAll("main [data-row]") : [];
  const anchor = [focused, ...rows].find(
    (each) => nameOf(each) && topOf(each) >= 0 && topOf(each) < innerHeight,
  );
  const about = anchor && {
    name: nameOf(anchor),
    top: topOf(anchor),
    hadFocus: anchor === focused,
  };
  all.delete(here.id);
  all.set(here.id, { y: scrollY, ...about });
  sessionStorage.setItem(POSITIONS, JSON.stringify([...all].slice(-POSITIONS_MAX)));
}

export function restorePosition() {
  const { y, name, top, hadFocus } = positions().get(here.id) ?? {};
  if (y === undefined) return;
  const anchor = named(name);
  scrollTo(0, anchor ? scrollY + topOf(anchor) - top : y);
  if (hadFocus) anchor?.focus({ preventScroll: true });
}

/** Leads to the page before as it was left, or to `otherwise` if this is the first. */
export function backLink(otherwise) {
  const from = history.state?.from;
  const { page, id, parameters } = parse(from ?? otherwise);
  const isOne = id || (page === "sessions" && parameters.session);
  function onclick(event) {
    if (from == null || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.back();
  }
  return h(
    "a.back",
    { href: from ?? otherwise, onclick },
    "← ",
    words(isOne ? page.slice(0, -1) : page),
  );
}

// The link that a restarted daemon prints may open in a new tab, so all tabs share this.
export const noteLastPage = () =>
  localStorage.setItem(LAST_PAGE, JSON.stringify({ hash: location.hash, at: Date.now() }));

export const forgetLastPage = () => localStorage.removeItem(LAST_PAGE);

export function lastPage() {
  const { hash, at } = JSON.parse(localStorage.getItem(LAST_PAGE)) ?? {};
  return Date.now() - at < LAST_PAGE_MS_MAX ? hash : null;
}
