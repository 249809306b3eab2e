// Tells how an action went. All but a success stays until it is dismissed.

import { h } from "../dom.js";

const SUCCESS_MS = 8000;

export function toast(waiting) {
  const element = h("div.toast", {}, h("p", {}, waiting));
  const remove = () => element.remove();
  document.getElementById("toasts").append(element);
  return {
    /** `tone` is "good", "bad", or "warn" if the outcome is unknown. */
    finish(tone, ...content) {
      element.classList.add(tone);
      const dismiss = h("button.icon", { onclick: remove, "aria-label": "Dismiss" }, "×");
      element.replaceChildren(h("p", {}, content), dismiss);
      if (tone === "good") setTimeout(remove, SUCCESS_MS);
    },
  };
}
