// A snapshot's stacks: the user's frames with their code, and the rest folded away.

import { h, ltr, textOf } from "../dom.js";
import { count, objects } from "../format.js";
import { panel } from "./controls.js";

const UNFOLDED_MAX = 3;
const LIBRARY_ROOT = /.*\/(?:site-packages|dist-packages|python\d\.\d+t?|(?=agents_sdk\/))\/?/;

/** Python's own names, such as `Task-7`, already say the kind. */
const named = (kind, name) => (textOf(name).includes(kind) ? name : [kind, " ", name]);

export function stacks(snapshot) {
  const workers = [
    ...objects(snapshot.tasks).map((each) => ({ ...each, kind: "Task" })),
    ...objects(snapshot.threads).map((each) => ({ ...each, kind: "Thread" })),
  ].sort((a, b) => Boolean(b.stuck) - Boolean(a.stuck));
  const alike = Map.groupBy(workers, ({ kind, step, frames }) =>
    JSON.stringify([kind, step, frames]),
  );
  const living = [...alike.values()].map(([worker, ...others], index) => {
    const title = [
      h("b", {}, named(worker.kind, worker.name)),
      worker.step && [" in ", worker.step],
      others.length > 0 && `, and ${others.length} more with the same stack`,
    ];
    return stack(title, worker.frames, worker.stuck, index < UNFOLDED_MAX);
  });
  const dead = objects(snapshot.deadTasks).map(({ name, exception, message, frames }, index) => {
    const error = h("span.error", {}, exception, message && [": ", message]);
    return stack(
      [h("b", {}, named("Task", name)), " died of ", error],
      frames,
      true,
      index < UNFOLDED_MAX,
    );
  });
  return living.length + dead.length > 0 && panel("Stacks", dead, living);
}

function stack(title, given, isMarked, open) {
  const frames = objects(given);
  const culprit = isMarked && frames.findLast((frame) => frame.user);
  const parts = runsOf(frames).map((run) => {
    const last = run.at(-1);
    if ("cut" in last) return h("div.frame", {}, "… ", last.cut, " frames cut");
    if (last.user) return usersFrame(last, run.length, last === culprit);
    const lines = run.map((frame) => h("div.frame", { title: textOf(frame.file) }, ltr(where(frame))));
    // Where a stack ends tells what it waits for: a read, a lock, a queue.
    const end = last === frames.at(-1) && [", ending at ", ltr(where(last))];
    const summary = h("summary.frame", {}, count(run.length, "library frame"), end);
    return run.length === 1 ? lines : h("details.library", {}, summary, lines);
  });
  return h("details.stack", { open }, h("summary", {}, title), h("div.frames", {}, parts));
}

/** Library frames in a row are one run, and so are the repeats of a recursion. */
function runsOf(frames) {
  const kind = (frame) => ("cut" in frame ? "cut" : frame.user ? where(frame) : "library");
  const runs = [];
  for (const frame of frames) {
    if (runs.length > 0 && kind(runs.at(-1)[0]) === kind(frame)) runs.at(-1).push(frame);
    else runs.push([frame]);
  }
  return runs;
}

function usersFrame(frame, times, isCulprit) {
  return h(
    "div.frame.user",
    { class: isCulprit && "culprit", title: textOf(frame.file) },
    h("span.where", {}, ltr(where(frame)), times > 1 && ` (${times} times)`),
    frame.code && h("code", {}, ltr(frame.code)),
  );
}

function where({ file, line, user, function: name }) {
  const short = user ? textOf(file).split("/").at(-1) : textOf(file).replace(LIBRARY_ROOT, "");
  return `${short}:${textOf(line ?? "?")} in ${textOf(name)}`;
}
