// The silences that are in force.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, clock, count, span } from "../format.js";
import { empty, heading } from "../parts/controls.js";
import { matched, unsilence } from "../silence.js";
import { viewer } from "../viewer.js";

const MEANING = "A silence mutes notifications. Aborts and the history go on.";

export const load = () => get("silences");

export function render({ silences }) {
  const how = "Make one from an incident's page, or with `session-watchdog silence add`.";
  if (silences.length === 0)
    return [heading("Silences"), empty("Nothing is silenced", `${MEANING}\n${how}`)];
  return [heading(count(silences.length, "silence"), h("p", {}, MEANING)), silences.map(card)];
}

function card(silence) {
  const { silenceId, comment, by, createdAt, endsAt, leftMs } = silence;
  const remove = { onclick: () => unsilence(silence), "aria-label": `Remove silence ${silenceId}` };
  return h(
    "article.request.card",
    { "data-key": silenceId, "data-row": true, tabindex: -1 },
    h("p.about", {}, h("span.id", {}, silenceId), h("span", {}, "by ", by, " · ", ago(createdAt))),
    comment && h("h2", {}, comment),
    h("div.details", {}, matched(silence)),
    h(
      "footer",
      {},
      h("span", { title: clock(endsAt, "full") }, `Ends in ${span(leftMs)}`),
      viewer.mayAct && h("div.buttons", {}, h("button.danger", remove, "Remove")),
    ),
  );
}
