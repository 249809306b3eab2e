// Asks before what cannot be undone. Rows move as the page updates, so a click may have missed.

import { h } from "../dom.js";

/** Resolves to the form's fields, or to null if it was cancelled. */
export function confirm(heading, body, button) {
  return new Promise((resolve) => {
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
    };
    const dialog = h("dialog.card", { onclose, "aria-labelledby": "dialog-heading" }, form);
    document.body.append(dialog);
    dialog.showModal();
  });
}
