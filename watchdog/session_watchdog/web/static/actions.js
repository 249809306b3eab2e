// What an operator can do: abort, take and download a snapshot, approve and deny.

import { getText, post } from "./api.js";
import { h, ltr } from "./dom.js";
import { value } from "./parts/context.js";
import { confirm } from "./parts/dialog.js";
import { toast } from "./parts/toast.js";
import { current, href } from "./route.js";
import { viewer } from "./viewer.js";

const NAME = "session-watchdog 1 name";
// Longer than the daemon waits for an agent.
const ORDER_MS_MAX = 55_000;

const underWay = new Set();

export const acted = () => dispatchEvent(new Event("acted"));

export function runButtons(run) {
  if (!viewer.mayAct) return null;
  const button = (kind, label, onclick, why) => {
    const name = `${label} ${run.sessionId}`;
    return h(kind, { onclick, "aria-label": name, title: why, disabled: Boolean(why) }, label);
  };
  const silent = run.silent ? "Its process is silent, so it cannot be asked." : null;
  const observed = run.observe ? "It was opened with observe=True." : null;
  return [
    button("button", "Snapshot", () => snapshot(run), silent),
    button("button.danger", "Abort", () => abort(run), silent ?? observed),
  ];
}

async function abort(run) {
  const where = [run.service, ", pid ", run.pid, " on ", run.host];
  const isSure = await confirm(
    ["Abort ", h("code", {}, run.sessionId), "?"],
    h("p", {}, "Its work in ", where, " is stopped, after a snapshot. The process runs on."),
    h("button.danger.primary", { value: "yes" }, "Abort"),
  );
  if (isSure) await order("abort", run, ["Aborting ", run.sessionId, "…"]);
}

async function snapshot(run) {
  const from = location.hash;
  const result = await order("snapshot", run, ["Taking a snapshot of ", run.sessionId, "…"]);
  if (result?.snapshotId && location.hash === from) {
    location.assign(href(`incidents/${result.snapshotId}`));
  }
}

async function order(action, { sessionId, runId }, waiting) {
  const key = `${action} ${runId}`;
  if (underWay.has(key)) return null;
  underWay.add(key);
  const [note, { namespace }] = [toast(waiting), current().parameters];
  const sent = post(action, { session: sessionId, run: runId }, {}, ORDER_MS_MAX);
  const { results, error } = await sent.catch((error) => ({ ...error.body, error }));
  underWay.delete(key);
  const result = results?.[0];
  const id = result?.incidentId ?? result?.snapshotId;
  const link = id && h("a", { href: href(`incidents/${id}`, { namespace }) }, "Open");
  if (result) note.finish(error ? "bad" : "good", ltr(result.summary), " ", link);
  else fail(note, error, action);
  acted();
  return result;
}

export function fail(note, { isUnknown, message }, what) {
  if (!isUnknown) return note.finish("bad", ltr(message));
  note.finish("warn", `The ${what} may have taken effect. It is safe to try again. `, ltr(message));
}

export async function download(id) {
  try {
    const text = await getText(`snapshots/${id}`);
    const url = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    h("a", { href: url, download: `snapshot-${id}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  } catch (error) {
    toast().finish("bad", ltr(error.message));
  }
}

/** Asks who acts, unless a proxy has told the daemon. */
export function nameField() {
  if (viewer.user) return h("p.hint", {}, "This is recorded under ", h("b", {}, viewer.user), ".");
  const field = { name: "by", autofocus: true, required: true, maxlength: 64 };
  const onchange = ({ target }) => localStorage.setItem(NAME, target.value);
  const input = h("input", { ...field, value: localStorage.getItem(NAME), onchange });
  return h("label.field", {}, "Your name", input);
}

export async function answer(request, verb) {
  const label = verb === "approve" ? "Approve" : "Deny";
  const given = await confirm(
    // Many cards may ask the same question, so the dialog says whose it is, and about what.
    [`${label} the request of `, h("code", {}, request.sessionId), "?"],
    [
      h(
        "div.quoted",
        {},
        h("p", {}, request.question),
        request.details !== null && value(request.details),
      ),
      nameField(),
      h("label.field", {}, "Reason (optional)", h("input", { name: "reason", maxlength: 1000 })),
    ],
    h("button.primary", { value: "yes", class: verb === "deny" && "danger" }, label),
  );
  if (!given) return;
  const note = toast("Sending the answer…");
  await post(`requests/${request.requestId}/${verb}`, {}, given).then(
    ({ state }) => note.finish("good", "The request of ", request.sessionId, ` is ${state}.`),
    (error) => fail(note, error, "answer"),
  );
  acted();
}
