// What has the very id that was searched for, but is not in the list: it is of another kind, or a
// filter hides it.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { href, sessionHref } from "../route.js";
import { badge, standingOf } from "../words.js";

/** Adds `exact` to what a list has loaded. */
export async function withExact(loading, { q }) {
  const [data, exact] = await Promise.all([loading, q?.trim() ? get("page/exact", { q }) : null]);
  return { ...data, exact };
}

/** `listed` holds the ids of the incidents and runs that the page shows anyway. */
export function exactMatches(exact, listed) {
  const { incidents = [], sessions = [], request, snapshot } = exact ?? {};
  const links = [
    ...incidents
      .filter((each) => !listed.includes(each.incidentId))
      .map((it) =>
        link("Incident", href(`incidents/${it.incidentId}`), it, standingOf(it), it.time),
      ),
    ...sessions
      .filter((each) => !listed.includes(each.runId))
      .map((it) => link("Session", sessionHref(it.sessionId), it, it.status)),
    request &&
      link(
        "Request",
        href(`requests/${request.requestId}`),
        request,
        request.state,
        request.askedAt,
      ),
    snapshot && link("Snapshot", href(`incidents/${snapshot.id}`), snapshot, null, snapshot.time),
  ].filter(Boolean);
  return links.length > 0 && h("section.exact.card", {}, h("h2", {}, "Exact match"), links);
}

const link = (kind, to, { sessionId }, standing, time) =>
  h(
    "a.member",
    { href: to, "data-key": to, "data-row": true },
    h("small", {}, kind),
    h("span.id", {}, sessionId ?? "No session"),
    time && h("time", {}, ago(time)),
    standing && badge(standing),
  );
