// Reads what the address asks for, again and again, and shows it. A failed read keeps the page.

import * as api from "./api.js";
import { h, update } from "./dom.js";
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
import * as sessions from "./views/sessions.js";

const POLL_MS = 2000;
const HIDDEN_POLL_MS = 30_000;
const SLOW_MS = 5000;

const app = document.getElementById("app");
const state = { subject: null, data: null, readAt: null, error: null, overview: null };
let latestRead = 0;
let askedAt = null;
let timer;

function viewOf({ page, id, parameters }) {
  if (page === "sessions") return sessions;
  if (page === "requests") return requests;
  return id ? incident : parameters.place ? incidentList : incidents;
}

async function refresh() {
  const [read, route] = [++latestRead, current()];
  clearTimeout(timer);
  askedAt = api.isSignedIn() ? (askedAt ?? Date.now()) : null;
  if (askedAt === null) return render();
  const [overview, data] = await Promise.allSettled([
    api.get("page/overview"),
    viewOf(route).load(route),
  ]);
  if (read !== latestRead) return;
  askedAt = null;
  state.error = data.reason ?? overview.reason ?? null;
  if (overview.value) {
    setClock(overview.value.nowMs);
    Object.assign(viewer, { mayAct: overview.value.mayAct, user: overview.value.user });
    const isBacklog = state.overview?.unsentAlerts > 0 && overview.value.unsentAlerts > 0;
    state.overview = { ...state.overview, problem: null, ...overview.value, isBacklog };
  }
  if (data.value) Object.assign(state, { data: data.value, readAt: Date.now() });
  if (state.error?.status === 401) {
    endSignIn();
    Object.assign(state, { data: null, readAt: null, error: null });
  }
  timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  render();
}

function render() {
  if (!api.isSignedIn()) {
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
  update(app, frame(route, { ...state, problem }, content(route, problem), refresh));
}

function content(route, problem) {
  if (!state.data) {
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
  await useLink();
  const { page, id, parameters } = current();
  const subject = JSON.stringify([page, id, parameters.namespace, parameters.place]);
  const isMove = subject !== state.subject && state.subject !== null;
  if (subject !== state.subject) {
    Object.assign(state, { subject, data: null, readAt: null, error: null });
  }
  const namespaces = state.overview?.namespaces;
  const namespace = parameters.namespace || namespaces?.[0];
  if (namespaces && namespace !== state.overview.namespace) {
    state.overview = { namespace, namespaces };
  }
  render();
  if (isMove) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  await refresh();
}

addEventListener("hashchange", navigate);
addEventListener("acted", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => askedAt !== null && Date.now() - askedAt > POLL_MS && render(), 1000);
navigate();
