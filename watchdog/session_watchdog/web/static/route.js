// The address after the `#`, as in `#/incidents/ID?namespace=NAME`. It holds every filter.

export const current = () => parse(location.hash);

export function parse(hash) {
  const [path, ...query] = hash.slice(1).split("?");
  const [, page, id] = path.split("/");
  const parameters = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { page: page || "incidents", id: id || null, parameters };
}

export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Stays in the present namespace, unless `parameters` name another. */
export function href(path, parameters = {}) {
  return `#/${path}${queryOf({ namespace: current().parameters.namespace, ...parameters })}`;
}

/** The present page with some parameters changed, from its first row unless told otherwise. */
export function changed(changes) {
  const { page, parameters } = current();
  return href(page, { ...parameters, offset: null, ...changes });
}

/** It stays the same entry of the history, so Back still leads to the page before. */
export function filter(changes) {
  history.replaceState(history.state, "", changed(changes));
  dispatchEvent(new Event("hashchange"));
}

/** In the query, since a path cannot hold every id. */
export const sessionHref = (session) => href("sessions", { session });
