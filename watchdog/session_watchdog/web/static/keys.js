// Shortcuts. Everything also works with Tab and Enter.

import { TABS } from "./frame.js";
import { href } from "./route.js";

function move(by) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const at = rows.findLastIndex((row) => row.contains(document.activeElement));
  rows[Math.min(Math.max(at + by, 0), rows.length - 1)]?.focus();
}

const SHORTCUTS = new Map([
  ["/", () => document.querySelector("input[type=search]")?.focus()],
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ...TABS.map(({ page }, index) => [String(index + 1), () => location.assign(href(page))]),
]);

addEventListener("keydown", (event) => {
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
  if (event.key === "Enter" && event.repeat) {
    // Held down, it would go on to press whatever the first press has brought up.
    event.preventDefault();
  } else if (event.key === "Escape" && event.target.type === "search") {
    event.preventDefault();
    document.querySelector("main").focus({ preventScroll: true });
  } else if (
    isPlain &&
    SHORTCUTS.has(event.key) &&
    !event.target.closest("input, select, dialog")
  ) {
    event.preventDefault();
    SHORTCUTS.get(event.key)();
  }
});
