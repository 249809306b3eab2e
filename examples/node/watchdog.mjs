// A small client of the protocol in agents_sdk/wire/README.md, with idle limits and aborts.
//
// For brevity each beat files every open run, in one chunk, and commands come only with the reply.
// That suits a few hundred sessions. It takes no snapshots, and credits no pauses of the process.

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { command } from "./redis.mjs";

const SCRIPT = readFileSync(new URL("../../agents_sdk/wire/beat.lua", import.meta.url), "utf8");
const BEAT_EVERY_MS = 200;

const percentEncoded = (text) =>
  encodeURIComponent(text).replace(/[!'()*]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
const pairs = (flat) => flat.flatMap((name, i) => (i % 2 ? [] : [[name, flat[i + 1]]]));

export class Watchdog {
  #url;
  #meta;
  #hello;
  #holder = randomBytes(8).toString("hex");
  #runs = new Map();
  #lastRun = 0;
  #number = 0;
  #after = 0;
  #mustSayHello = true;
  #news = [];
  #isClosing = false;
  #beating;

  constructor({ url, namespace, service, leaseMs = 15000 }) {
    this.#url = url;
    this.#meta = `watchdog:{${percentEncoded(namespace)}}:meta`;
    this.#hello = { service, host: hostname(), pid: process.pid, leaseMs };
    this.#beating = this.#beatUntilClosed();
  }

  /** Runs `work({signal, touch})`. The signal fires if the daemon finds it idle for `idleMs`. */
  async session(id, idleMs, work) {
    const number = String(++this.#lastRun);
    const controller = new AbortController();
    const run = { id, idleMs, controller, progressAt: performance.now(), stall: 0, incidents: new Set() };
    this.#runs.set(number, run);
    const touch = (step) => {
      controller.signal.throwIfAborted();
      if (run.isOverdue) run.stall++;
      Object.assign(run, { step, progressAt: performance.now(), isOverdue: false });
      this.#finish(run, "recovered");
    };
    try {
      return await work({ signal: controller.signal, touch });
    } finally {
      // Only now has the work stopped, so only now may it be reported as aborted.
      this.#finish(run, controller.signal.aborted ? "aborted" : "ended");
      this.#runs.delete(number);
      this.#news.push(["close", number], ["ended", id]);
    }
  }

  /** Sends what is left, unless Redis is away. */
  async close() {
    this.#isClosing = true;
    await this.#beating;
  }

  async #beatUntilClosed() {
    while (!this.#isClosing || this.#news.length) {
      const news = this.#news.splice(0, 250);
      const reply = await this.#send(this.#chunk(news));
      if (!reply) return;
      if (reply[0] === "ok") {
        [this.#after, this.#mustSayHello] = [this.#number, false];
        for (const [id, text] of pairs(reply[2])) this.#obey(id, JSON.parse(text));
      } else {
        this.#startOver(news, ...reply.slice(1));
      }
      if (!this.#news.length) await sleep(BEAT_EVERY_MS);
    }
  }

  #chunk(news) {
    // The clock is read before the sessions. It rounds down and deadlines round up.
    const clock = Math.floor(performance.now());
    const runs = [...this.#runs].map(([number, run]) => this.#item(number, run, clock));
    return JSON.stringify({
      v: 1,
      holder: this.#holder,
      number: ++this.#number,
      after: this.#after,
      hello: this.#mustSayHello ? this.#hello : undefined,
      clock,
      items: [...runs, ...news],
    });
  }

  #item(number, run, clock) {
    const deadline = Math.ceil(run.progressAt + run.idleMs);
    const record = { id: run.id, status: "BUSY", step: run.step, stall: run.stall };
    run.isOverdue = deadline <= clock;
    if (run.isOverdue) {
      const progressAt = Math.floor(run.progressAt);
      record.status = "BLOCKED";
      record.limits = [{ kind: "idle", key: `idle:${run.stall}`, step: run.step, limitMs: run.idleMs, progressAt }];
    }
    return ["run", number, run.controller.signal.aborted ? null : deadline, JSON.stringify(record)];
  }

  /** The same chunk goes again until Redis answers. A repeat changes nothing. */
  async #send(chunk) {
    for (let failures = 0; !(this.#isClosing && failures); failures++) {
      try {
        return await command(this.#url, "EVAL", SCRIPT, "1", this.#meta, chunk);
      } catch (error) {
        if (!failures) console.error(`Sessions run unwatched for now: ${error.message}`);
        await sleep(BEAT_EVERY_MS);
      }
    }
  }

  #startOver(unsent, storedNumber, storedRuns, openIncidents) {
    [this.#after, this.#mustSayHello] = [storedNumber, true];
    this.#news.unshift(...unsent);
    for (const number of storedRuns) {
      if (!this.#runs.has(number)) this.#news.push(["close", number]);
    }
    for (const [incident, number] of pairs(openIncidents)) {
      if (!this.#runs.has(number)) this.#report({ kind: "ended", incident });
    }
  }

  #obey(id, { action, incident, run: number, condition, cause, opens }) {
    // Its acknowledgement may still be waiting behind other news.
    if (this.#news.some(([kind, acknowledged]) => kind === "ack" && acknowledged === id)) return;
    this.#news.push(["ack", id]);
    if (action !== "abort" && action !== "observe") return;
    const run = this.#runs.get(String(number));
    if (!run) return this.#report({ kind: "ended", incident });
    // The verdict may be stale: a session that has moved on since is left alone.
    if (condition && !(run.isOverdue && condition === `idle:${run.stall}`)) {
      return this.#report({ kind: "recovered", incident });
    }
    if (opens) this.#report({ kind: "opened", incident, run: Number(number), session: { id: run.id }, cause });
    run.incidents.add(incident);
    if (action === "abort") run.controller.abort(new Error(cause.summary));
  }

  #finish(run, kind) {
    for (const incident of run.incidents) this.#report({ kind, incident });
    run.incidents.clear();
  }

  #report(report) {
    this.#news.push(["report", JSON.stringify(report)]);
  }
}
