// Keeps the keyboard's focus in place while the page changes around it.

const FOCUSABLE = "main :is(a, button, input, select, summary, [data-row])";

/** Names a control in a way that outlasts its element. */
export function nameOf(element) {
  if (!element?.matches(FOCUSABLE)) return null;
  const row = element.closest("main [data-key]:not(a, button)")?.dataset.key;
  const own = element.dataset.key ?? element.getAttribute("href") ?? element.ariaLabel;
  return JSON.stringify([row, element.tagName, own ?? element.textContent]);
}

export const named = (name) =>
  name && [...document.querySelectorAll(FOCUSABLE)].find((each) => nameOf(each) === name);

/** Its own row, then those below, then those above. Never their buttons, which Enter would press. */
function rowsAround(element) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const own = element.closest("tr, article, [data-row]");
  const at = rows.findIndex((row) => own?.contains(row));
  return at < 0 ? [] : [...rows.slice(at), ...rows.slice(0, at).reverse()];
}

/** Returns a function to call after a change. If the control has gone, the nearest row gets it. */
export function holdFocus(element = document.activeElement) {
  if (!element || element === document.body) return () => {};
  const [name, rows] = [nameOf(element), rowsAround(element)];
  return () => {
    const now = document.activeElement;
    const isLost = now === document.body || now.disabled;
    // An update may also have made its element into another control.
    if (!isLost && (now !== element || nameOf(now) === name)) return;
    [named(name), element, ...rows, document.querySelector("main")]
      .find((each) => each?.isConnected && !each.disabled)
      ?.focus({ preventScroll: true });
  };
}
