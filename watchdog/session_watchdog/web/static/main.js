// Reads what the address asks for, again and again, and shows it. A failed read keeps the page.

import * as api from "./api.js";
import { h, update } from "./dom.js";
import { holdFocus } from "./focus.js";
import { setClock } from "./format.js";
import { frame, title } from "./frame.js";
import "./keys.js";
import { empty } from "./parts/controls.js";
import { current } from "./route.js";
import { endSignIn, signInForm, useLink } from "./sign-in.js";
import { viewer } from "./viewer.js";
import * as incident from "./views/incident.js";
import * as incidentList from "./views/incident-list.js";
import * as incidents from "./views/incidents.js";
import * as requests from "./views/requests.js";
import * as session from "./views/session.js";
import * as sessions from "./views/sessions.js";
import * as silences from "./views/silences.js";
import { arrive, noteLastPage, restorePosition, savePosition } from "./visits.js";

const POLL_MS = 2000;
const HIDDEN_POLL_MS = 30_000;
const SLOW_MS = 5000;

const app = document.getElementById("app");
const state = { subject: null, data: null, readAt: null, error: null, overview: null };
let latestRead = 0;
let askedAt = null;
let timer;
/** The page has yet to get its rows, and with them the position that the user left it in. */
let isArriving = true;

function viewOf({ page, id, parameters }) {
  if (page === "sessions") return parameters.session ? session : sessions;
  if (page === "silences") return silences;
  if (page === "requests") return requests;
  return id ? incident : incidentList.problemOf(parameters) ? incidentList : incidents;
}

async function refresh() {
  const [read, route, key] = [++latestRead, current(), api.storedKey()];
  clearTimeout(timer);
  askedAt = api.isSignedIn() ? (askedAt ?? Date.now()) : null;
  if (askedAt === null) return render();
  const [overview, data] = await Promise.allSettled([
    api.get("page/overview"),
    viewOf(route).load(route),
  ]);
  if (read !== latestRead) return;
  // Another tab has signed in meanwhile, and a refusal of the old key must not end that.
  if (key !== api.storedKey()) return refresh();
  askedAt = null;
  state.error = data.reason ?? overview.reason ?? null;
  if (overview.value) {
    setClock(overview.value.nowMs);
    Object.assign(viewer, { mayAct: overview.value.mayAct, user: overview.value.user });
    const isBacklog = state.overview?.unsentAlerts > 0 && overview.value.unsentAlerts > 0;
    state.overview = { ...state.overview, problem: null, ...overview.value, isBacklog };
  }
  if (data.value) Object.assign(state, { data: data.value, readAt: Date.now() });
  if (state.error?.status === 401) endSignIn();
  if (api.isSignedIn() && !document.hidden) noteLastPage();
  timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  render();
  if (isArriving && state.data && !state.error) {
    isArriving = false;
    restorePosition();
  }
}

function leave() {
  if (!isArriving) savePosition();
}

function render() {
  if (!api.isSignedIn()) {
    leave();
    isArriving = true;
    viewer.mayAct = false;
    Object.assign(state, { data: null, readAt: null, error: null });
    document.title = "Sign in · Session Watchdog";
    return update(app, [signInForm(navigate)]);
  }
  const isSlow = askedAt !== null && Date.now() - askedAt > SLOW_MS;
  const problem =
    state.error?.message ??
    state.overview?.problem ??
    (isSlow ? "The daemon is slow to answer." : null);
  const route = current();
  document.title = title(route, state.overview, problem);
  const refocus = holdFocus();
  update(app, frame(route, { ...state, problem }, content(route, problem), refresh));
  refocus();
}

function subjectOf({ page, id, parameters }) {
  const about = [parameters.namespace, parameters.session, incidentList.problemOf(parameters)];
  return JSON.stringify([page, id, ...about]);
}

function content(route, problem) {
  // The address changes a moment before `navigate` hears of it.
  if (!state.data || subjectOf(route) !== state.subject) {
    if (!problem) return h("p.loading", {}, "Loading…");
    return empty(state.error?.status === 404 ? "Not found" : "Nothing could be read", problem);
  }
  try {
    return viewOf(route).render(state.data, route);
  } catch (error) {
    console.error(error);
    return empty("This cannot be shown", "Its data is malformed. Try the command line.");
  }
}

async function navigate() {
  leave();
  await useLink();
  const isOtherEntry = arrive();
  isArriving ||= isOtherEntry;
  const { parameters } = current();
  const subject = subjectOf(current());
  const isMove = subject !== state.subject && state.subject !== null;
  if (subject !== state.subject) {
    Object.assign(state, { subject, data: null, readAt: null, error: null });
  }
  const namespaces = state.overview?.namespaces;
  const namespace = parameters.namespace || namespaces?.[0];
  if (namespaces && namespace !== state.overview.namespace) {
    state.overview = { namespace, namespaces, mayAct: viewer.mayAct };
  }
  render();
  if (isOtherEntry) scrollTo(0, 0);
  if (isMove) document.querySelector("main")?.focus({ preventScroll: true });
  await refresh();
}

addEventListener("hashchange", navigate);
addEventListener("pagehide", leave);
addEventListener("acted", refresh);
api.onSignInElsewhere(refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => askedAt !== null && Date.now() - askedAt > POLL_MS && render(), 1000);
navigate();
