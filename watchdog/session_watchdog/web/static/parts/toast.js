// Tells how an action went, in a bar below the page. All but a success stays until it is dismissed.

import { h } from "../dom.js";
import { holdFocus } from "../focus.js";

const SUCCESS_MS = 8000;

const bar = document.getElementById("toasts");

// The bar takes its room from the window, so whatever has the focus must move up out of it.
new ResizeObserver(() => {
  const [focused, { top, height }] = [document.activeElement, bar.getBoundingClientRect()];
  document.documentElement.style.scrollPaddingBottom = `${height}px`;
  const box = focused.matches("main *") && focused.getBoundingClientRect();
  if (box && box.bottom > top && box.top < innerHeight)
    focused.scrollIntoView({ block: "nearest" });
}).observe(bar);

export function toast(waiting) {
  const element = h("div.toast", {}, h("p", {}, waiting));
  const refocus = holdFocus();
  function remove() {
    const hadFocus = element.matches(":focus-within");
    element.remove();
    if (hadFocus) refocus();
  }
  function expire() {
    if (element.matches(":hover, :focus-within")) setTimeout(expire, SUCCESS_MS);
    else remove();
  }
  bar.append(element);
  return {
    /** `tone` is "good", "bad", or "warn" if the outcome is unknown. */
    finish(tone, ...content) {
      element.classList.add(tone);
      const dismiss = h("button.icon", { onclick: remove, "aria-label": "Dismiss" }, "×");
      element.replaceChildren(h("p", {}, content), dismiss);
      bar.scrollTop += element.getBoundingClientRect().top - bar.getBoundingClientRect().top;
      if (tone === "good") setTimeout(expire, SUCCESS_MS);
    },
  };
}
