// Agents' requests for a person, as cards to approve or deny.

import { answer } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, count, span } from "../format.js";
import { value } from "../parts/context.js";
import { empty, heading, indexNote, labels, pager } from "../parts/controls.js";
import { href, sessionHref } from "../route.js";
import { viewer } from "../viewer.js";
import { backLink } from "../visits.js";
import { badge } from "../words.js";

const CARDS = 20;

export function load({ id, parameters: { offset } }) {
  return id ? get(`requests/${encodeURIComponent(id)}`) : get("requests", { offset, limit: CARDS });
}

export function render(data, { id, parameters }) {
  if (id) {
    return [backLink(href("requests")), heading("A request for a person"), card(data)];
  }
  const { requests, total, settled, index } = data;
  return [
    heading(total ? `${count(total, "request")} waiting` : "Requests"),
    indexNote(index),
    requests.map(card),
    total === 0 &&
      index.complete &&
      empty(
        "Nobody is waiting for you",
        "When an agent asks for approval, its question shows here.",
      ),
    pager(total, CARDS, parameters),
    settled.length > 0 && [
      h("h2.section", {}, "Lately settled"),
      h("div.card", {}, settled.map(line)),
    ],
  ];
}

function card(request) {
  const isPending = request.state === "pending";
  const left = request.leftMs === null ? "No time limit" : `Expires in ${span(request.leftMs)}`;
  return h(
    "article.request.card",
    {
      "data-key": request.requestId,
      "data-row": true,
      tabindex: -1,
      class: isPending && "pending",
    },
    h(
      "p.about",
      {},
      badge(request.state),
      h("a.id", { href: sessionHref(request.sessionId) }, request.sessionId),
      h("span", {}, request.service, " · asked ", ago(request.askedAt)),
      labels(request.labels),
    ),
    h("h2", {}, request.question),
    request.details !== null && h("div.details", {}, value(request.details)),
    isPending &&
      !request.live &&
      h("p.note", {}, "Its session is not running. The answer is kept for it."),
    h(
      "footer",
      {},
      h("span", {}, isPending ? left : settlement(request)),
      isPending &&
        viewer.mayAct &&
        h(
          "div.buttons",
          {},
          h("button.danger", { onclick: () => answer(request, "deny") }, "Deny"),
          h("button.primary", { onclick: () => answer(request, "approve") }, "Approve"),
        ),
    ),
  );
}

function settlement({ state, by, reason, answeredAt }) {
  if (state === "expired") return "No answer reached it in time, which is no approval.";
  return ["By ", by, ", ", ago(answeredAt), reason && [": ", reason]];
}

const line = (request) =>
  h(
    "a.settled",
    {
      href: href(`requests/${request.requestId}`),
      "data-key": request.requestId,
      "data-row": true,
    },
    badge(request.state),
    h("span", {}, request.question),
    h("small", {}, settlement(request)),
  );
