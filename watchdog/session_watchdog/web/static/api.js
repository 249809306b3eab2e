// Calls the daemon. The browser keeps a key that expires, and never the token itself.

import { current, queryOf } from "./route.js";

const STORED = `session-watchdog 1 key ${location.pathname}`;
const READ_MS_MAX = 10_000;
const RETRY_PAUSES_MS = [500, 2000];

class ApiError extends Error {
  /** `status` is 0 if the daemon did not answer. */
  constructor(status, message, body = {}) {
    super(message);
    Object.assign(this, { status, body });
  }
}

export const storedKey = () => localStorage.getItem(STORED);
export const isSignedIn = () => storedKey() !== null;
export const signOut = () => localStorage.removeItem(STORED);

/** Calls `then` when another tab signs in or out. */
export const onSignInElsewhere = (then) =>
  addEventListener("storage", ({ key }) => key === STORED && then());

export async function signIn(token) {
  const { key } = await call("sign-in", { method: "POST", body: JSON.stringify({ token }) });
  localStorage.setItem(STORED, key);
}

export function get(path, parameters) {
  return call(address(path, parameters), { signal: AbortSignal.timeout(READ_MS_MAX) });
}

/** As the daemon wrote it. */
export const getText = (path) => call(address(path), {}, true);

export const post = (...rest) => act("POST", ...rest);
export const remove = (path) => act("DELETE", path);

/**
 * Sends an action again while its reply is lost, which the daemon takes for the same action.
 * An error has `isUnknown` if the action may have taken effect.
 */
async function act(method, path, parameters, body = {}, waitMs = READ_MS_MAX) {
  const url = address(path, parameters);
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const options = { method, body: JSON.stringify(body), headers };
  for (let retries = 0; ; retries++) {
    try {
      return await call(url, { ...options, signal: AbortSignal.timeout(waitMs) });
    } catch (error) {
      // After a lost reply, only a conflict tells how things stand.
      error.isUnknown = error.status === 0 || error.status >= 500;
      error.isUnknown ||= retries > 0 && error.status !== 409;
      if (!error.isUnknown || retries === RETRY_PAUSES_MS.length) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_PAUSES_MS[retries]));
    }
  }
}

function address(path, parameters) {
  return `api/${path}${queryOf({ namespace: current().parameters.namespace, ...parameters })}`;
}

/** An order number on an approval card must not be rounded. */
function keepLongNumbers(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value)
    ? (context?.source ?? value)
    : value;
}

async function call(url, options, asText = false) {
  const headers = { ...options.headers, Authorization: `Bearer ${storedKey()}` };
  let response, text, body;
  try {
    response = await fetch(url, { ...options, headers });
    text = await response.text();
    body = JSON.parse(text, keepLongNumbers);
  } catch {
    // Told below, with every other answer that is not the daemon's.
  }
  if (response?.ok && body) return asText ? text : body;
  const message = body?.error ?? body?.results?.[0]?.summary;
  if (message && typeof message === "string") throw new ApiError(response.status, message, body);
  const proxy = response?.ok === false ? ` A proxy sent status ${response.status}.` : "";
  throw new ApiError(0, `The daemon does not answer.${proxy}`);
}
