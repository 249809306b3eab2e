// Numbers, durations and times for a person to read.

let skewMs = 0;

/** "5m ago" counts from the daemon's clock, which made the times. */
export function setClock(nowMs) {
  skewMs = nowMs - Date.now();
}

export const number = (value) => Number(value).toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** In its two largest units at most. */
export function span(ms) {
  if (!Number.isFinite(ms) || ms < 0) return "–";
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 10_000) return `${Math.floor(ms / 100) / 10}s`;
  const seconds = Math.floor(ms / 1000);
  const pair = (large, unit, small, rest) => `${large}${unit}${small ? ` ${small}${rest}` : ""}`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return pair(Math.floor(seconds / 60), "m", seconds % 60, "s");
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1440) return pair(Math.floor(minutes / 60), "h", minutes % 60, "m");
  return pair(Math.floor(minutes / 1440), "d", Math.floor(minutes / 60) % 24, "h");
}

export function ago(time) {
  const ms = Date.now() + skewMs - new Date(time).getTime();
  if (!time || Number.isNaN(ms)) return "–";
  return ms < 10_000 ? "just now" : `${span(ms).split(" ")[0]} ago`;
}

const STYLES = {
  seconds: { timeStyle: "medium" },
  minutes: { timeStyle: "short" },
  weekday: { weekday: "short", hour: "2-digit", minute: "2-digit" },
  day: { month: "short", day: "numeric" },
  full: { dateStyle: "medium", timeStyle: "long" },
};

export function clock(time, style = "seconds") {
  return new Date(time).toLocaleString([], { hourCycle: "h23", ...STYLES[style] });
}

/** The commonest few of `{name: count}`. */
export function commonest(counts, word = (name) => name) {
  const names = Object.keys(counts)
    .sort((a, b) => counts[b] - counts[a])
    .filter(Boolean);
  if (names.length === 0) return null;
  const more = names.length > 3 ? ` and ${names.length - 3} more` : "";
  return [joined(names.slice(0, 3).map(word), ", "), more];
}

/** As `join`, but for children of an element. */
export const joined = (parts, between) => parts.map((part, n) => [n > 0 && between, part]);

/** Any client may have written a snapshot, so what has the wrong shape is passed over. */
export const isObject = (value) => typeof value === "object" && !!value && !Array.isArray(value);
export const objects = (list) => (Array.isArray(list) ? list.filter(isObject) : []);
