// Two sessions in Node: one hangs and is freed, while the other works on until then.
//
//   session-watchdog serve --embedded &
//   node examples/node/agent.mjs

import { setTimeout as sleep } from "node:timers/promises";
import { Watchdog } from "./watchdog.mjs";

const watchdog = new Watchdog({
  url: process.env.SESSION_WATCHDOG_REDIS_URL || "redis://127.0.0.1:6379",
  namespace: process.env.SESSION_WATCHDOG_NAMESPACE || "default",
  service: "node-example",
});

let isFreed = false;

const healthy = watchdog.session("healthy", 10_000, async ({ signal, touch }) => {
  while (!isFreed) {
    touch("streaming");
    await sleep(50, null, { signal });
  }
  console.log("healthy: finished");
});

try {
  await watchdog.session("hung", 1000, async ({ signal, touch }) => {
    touch("call_model");
    await sleep(3_600_000, null, { signal }); // A reply that never comes.
  });
} catch (error) {
  console.log(`hung: aborted. ${error.cause.message}`);
}
isFreed = true;
await healthy;
await watchdog.close();
