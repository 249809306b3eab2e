// Making a silence from an incident, and removing one.

import { acted, fail, nameField } from "./actions.js";
import { post, remove } from "./api.js";
import { h } from "./dom.js";
import { joined, span } from "./format.js";
import { facts } from "./parts/controls.js";
import { confirm } from "./parts/dialog.js";
import { toast } from "./parts/toast.js";
import { href } from "./route.js";
import { words } from "./words.js";

const LENGTHS = {
  "1h": "1 hour",
  "4h": "4 hours",
  "12h": "12 hours",
  "1d": "1 day",
  "7d": "7 days",
};

/** What a silence matches, as named rows. */
export function matched({ services = [], places = [], reasons = [], labels = {} }) {
  const any = (values) => joined(values, " or ");
  const labelled = Object.entries(labels).map(([name, values]) => [["Label ", name], any(values)]);
  return facts([
    ["Service", any(services)],
    ["Line", any(places)],
    ["Reason", any(reasons)],
    ...labelled,
  ]);
}

function choices({ service, reason, labels, stuckAt }, place) {
  const labelled = Object.entries(labels).map(([name, value]) => ({
    shown: ["Label ", h("b", {}, name, "=", value)],
    label: name,
    value,
  }));
  return [
    service && {
      shown: ["Service ", h("b", {}, service)],
      field: "services",
      value: service,
      checked: true,
    },
    stuckAt && {
      shown: ["Line ", h("b", {}, stuckAt)],
      field: "places",
      value: place,
      checked: true,
    },
    reason && {
      shown: ["Reason ", h("b", {}, words(reason))],
      field: "reasons",
      value: reason,
      checked: !stuckAt,
    },
    ...labelled,
  ].filter(Boolean);
}

function requireOne({ currentTarget: group }) {
  const problem = group.querySelector(":checked") ? "" : "Choose at least one.";
  group.querySelector("input").setCustomValidity(problem);
}

export async function silence(incident, place) {
  const offered = choices(incident, place);
  const boxes = offered.map(({ shown, checked }, name) =>
    h("label", {}, h("input", { type: "checkbox", name, checked }), h("span", {}, shown)),
  );
  const lengths = Object.entries(LENGTHS).map(([value, text]) => h("option", { value }, text));
  const given = await confirm(
    "Silence incidents like this?",
    [
      h("p", {}, "Nobody is notified of them. They are still aborted, and still listed here."),
      h("fieldset.choices", { onchange: requireOne }, h("legend", {}, "Those with all of"), boxes),
      h("label.field", {}, "For", h("select", { name: "for" }, lengths)),
      nameField(),
      h("label.field", {}, "Comment (optional)", h("input", { name: "comment", maxlength: 250 })),
    ],
    h("button.primary", { value: "yes" }, "Silence"),
  );
  if (!given) return;
  const [body, labels] = [{ for: given.for, by: given.by, comment: given.comment }, []];
  for (const { field, label, value } of offered.filter((_, name) => given[name])) {
    // A star in the value itself must not match any text.
    const patterns = [value.replaceAll("*", "?")];
    if (field) body[field] = patterns;
    else labels.push([label, patterns]);
  }
  const [note, link] = [toast("Silencing…"), h("a", { href: href("silences") }, "See all")];
  await post("silences", {}, { ...body, labels: Object.fromEntries(labels) }).then(
    () => note.finish("good", `Silenced for ${LENGTHS[given.for]}. `, link),
    (error) => fail(note, error, "silence"),
  );
  acted();
}

export async function unsilence(chosen) {
  const isSure = await confirm(
    `Remove this silence, ${span(chosen.leftMs)} early?`,
    [
      h("div.quoted", {}, matched(chosen)),
      h("p", {}, "Its incidents that are still open are notified at once."),
    ],
    h("button.danger.primary", { value: "yes" }, "Remove"),
  );
  if (!isSure) return;
  const note = toast("Removing the silence…");
  const done = () => note.finish("good", "The silence has ended.");
  await remove(`silences/${chosen.silenceId}`).then(done, (error) =>
    // As when the reply to a first try was lost.
    error.status === 404 ? done() : fail(note, error, "removal"),
  );
  acted();
}
