// Asks before what cannot be undone. Rows move as the page updates, so a click may have missed.

import { h } from "../dom.js";
import { holdFocus } from "../focus.js";

// Longer than a double click may take, and than a held key waits before it repeats.
const PAUSE_MS = 700;

/** The button takes no answer until the press that opened it, and any that follow, have paused. */
function holdBack(button) {
  let timer;
  const isHeld = () => button.ariaDisabled === "true";
  function hold() {
    button.ariaDisabled = "true";
    clearTimeout(timer);
    timer = setTimeout(() => (button.ariaDisabled = null), PAUSE_MS);
  }
  function refuse(event) {
    if (!isHeld()) return;
    event.preventDefault();
    hold();
  }
  // Enter in a field clicks the button too.
  for (const type of ["pointerdown", "click"]) button.addEventListener(type, refuse);
  hold();
}

/** Resolves to the form's fields, or to null if it was cancelled. */
export function confirm(heading, body, button) {
  return new Promise((resolve) => {
    const refocus = holdFocus();
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const form = h(
      "form",
      { method: "dialog" },
      h("h2", { id: "dialog-heading" }, heading),
      body,
      h("div.buttons", {}, cancel, button),
    );
    const onclose = () => {
      resolve(dialog.returnValue === "yes" ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
      refocus();
    };
    const dialog = h("dialog.card", { onclose, "aria-labelledby": "dialog-heading" }, form);
    document.body.append(dialog);
    holdBack(button);
    dialog.showModal();
  });
}
