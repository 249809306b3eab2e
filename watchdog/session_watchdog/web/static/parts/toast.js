// Tells how an action went. A failure stays until it is dismissed.

import { h } from "../dom.js";

const SUCCESS_MS = 8000;

export function toast(waiting) {
  const element = h("div.toast", {}, h("p", {}, waiting));
  const remove = () => element.remove();
  document.getElementById("toasts").append(element);
  return {
    finish(isGood, ...content) {
      element.classList.add(isGood ? "good" : "bad");
      const dismiss = h("button.icon", { onclick: remove, "aria-label": "Dismiss" }, "×");
      element.replaceChildren(h("p", {}, content), dismiss);
      if (isGood) setTimeout(remove, SUCCESS_MS);
    },
  };
}
