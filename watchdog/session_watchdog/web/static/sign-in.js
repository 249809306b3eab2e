// Signing in, with the token or with the link that the daemon printed.

import { isSignedIn, signIn, signOut } from "./api.js";
import { h } from "./dom.js";
import { logo } from "./frame.js";
import { lastPage } from "./visits.js";

let complaint = null;

/** Even a browser that is signed in uses the code up, since its history now holds it. */
export async function useLink() {
  const code = /^#code=(.+)/.exec(location.hash)?.[1];
  if (!code) return;
  history.replaceState(null, "", lastPage() || "#/incidents");
  complaint = null;
  await signIn(code).catch(() => {
    if (!isSignedIn()) complaint = "That link has been used, or is from an earlier start.";
  });
}

export function endSignIn() {
  signOut();
  complaint =
    "Your sign-in has ended: it is a week old, or the daemon has a new token. Sign in to return to your page.";
}

export function signInForm(then) {
  async function submit(event) {
    event.preventDefault();
    complaint = await signIn(event.target.elements.token.value).then(
      () => null,
      (error) => error.message,
    );
    then();
  }
  const field = { name: "token", type: "password", autocomplete: "current-password" };
  queueMicrotask(() => document.querySelector(".sign-in input")?.focus());
  return h(
    "main.sign-in",
    {},
    h(
      "form.card",
      { onsubmit: submit },
      h("h1.brand", {}, logo(), "Session Watchdog"),
      h("label.field", {}, "Token", h("input", { ...field, required: true })),
      complaint && h("p.complaint", { role: "alert" }, complaint),
      h("button.primary", {}, "Sign in"),
      h(
        "p.hint",
        {},
        ["It is ", h("code", {}, "SESSION_WATCHDOG_HTTP_TOKEN"), ", if that is set. Otherwise"],
        [" the daemon's log names the ", h("code", {}, "token_file"), " that holds it."],
      ),
    ),
  );
}
