// Just enough of a Redis client to keep this example free of dependencies. Use a real one.

import { readFileSync } from "node:fs";
import net from "node:net";
import { homedir } from "node:os";

const TIMEOUT_MS = 3000;

/** Sends one command on a connection of its own, and returns the reply. */
export async function command(url, ...words) {
  const { hostname, port, username, password } = new URL(url);
  const secret = decodeURIComponent(password) || embeddedPassword(hostname, port || 6379);
  const login = ["AUTH", decodeURIComponent(username) || "default", secret];
  const socket = net.connect(Number(port || 6379), hostname);
  socket.setTimeout(TIMEOUT_MS, () => socket.destroy(new Error("Redis did not answer")));
  socket.write((secret ? encoded(login) : "") + encoded(words));
  let received = Buffer.alloc(0);
  for await (const data of socket) {
    received = Buffer.concat([received, data]);
    let parsed = parse(received, 0);
    if (parsed && secret) parsed = parse(received, parsed.end);
    if (parsed) return parsed.value;
  }
  throw new Error("Redis closed the connection");
}

/** `session-watchdog serve --embedded` keeps it where only its own user can read it. */
function embeddedPassword(host, port) {
  if (!["127.0.0.1", "localhost"].includes(host)) return "";
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".local/state";
  const state = process.env.XDG_STATE_HOME || `${homedir()}/${usual}`;
  try {
    return readFileSync(`${state}/session-watchdog/embedded/redis-${port}.password`, "utf8").trim();
  } catch {
    return "";
  }
}

function encoded(words) {
  const bulks = words.map((word) => `$${Buffer.byteLength(word)}\r\n${word}\r\n`);
  return `*${words.length}\r\n${bulks.join("")}`;
}

/** The value that starts at `at` and where it ends, or null if it is not all there yet. */
function parse(bytes, at) {
  const lineEnd = bytes.indexOf("\r\n", at);
  if (lineEnd < 0) return null;
  const kind = String.fromCharCode(bytes[at]);
  const line = bytes.toString("utf8", at + 1, lineEnd);
  const number = Number(line);
  let end = lineEnd + 2;
  if (kind === "-") throw new Error(line);
  if (kind === ":") return { value: number, end };
  if (kind === "$") {
    if (bytes.length < end + number + 2) return null;
    return { value: bytes.toString("utf8", end, end + number), end: end + number + 2 };
  }
  const value = [];
  while (value.length < number) {
    const element = parse(bytes, end);
    if (!element) return null;
    value.push(element.value);
    end = element.end;
  }
  return { value, end };
}
