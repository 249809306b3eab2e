// A wait cycle as a ring of sessions. The first is the one that the incident is about.

import { h, ltr } from "../dom.js";
import { sessionHref } from "../route.js";
import { panel } from "./controls.js";

const NODES_MAX = 8;
const [WIDTH, NODE_WIDTH, NODE_HEIGHT, RADIUS_X] = [480, 136, 34, 166];
const SAMPLES = 24;

/** In the middle, since ids tend to begin alike. `most` is even. */
function cut(text, most) {
  const all = [...text];
  if (all.length <= most) return text;
  return [...all.slice(0, most / 2 - 1), "…", ...all.slice(-most / 2)].join("");
}

/** `summary` has a sentence for each wait, in the order of `ids`. */
export function cycle(ids, summary) {
  const waits = summary.split("\n");
  const isLong = ids.length > NODES_MAX;
  const names = ids.slice(0, isLong ? NODES_MAX - 1 : NODES_MAX).map(String);
  if (isLong) names.push(`${ids.length - names.length} more`);
  const radiusY = names.length <= 2 ? 56 : 40 + 16 * names.length;
  const height = 2 * radiusY + NODE_HEIGHT + 8;
  const at = (turn) => {
    const angle = Math.PI * (1 + (2 * turn) / names.length);
    return [WIDTH / 2 + RADIUS_X * Math.cos(angle), height / 2 + radiusY * Math.sin(angle)];
  };
  const isClear = ([x, y], index) =>
    Math.abs(x - at(index)[0]) > NODE_WIDTH / 2 + 4 ||
    Math.abs(y - at(index)[1]) > NODE_HEIGHT / 2 + 4;

  function arrow(_, index) {
    const points = Array.from({ length: 4 * SAMPLES }, (_, n) =>
      at(index + n / (4 * SAMPLES)),
    ).filter((point) => isClear(point, index) && isClear(point, index + 1));
    const what = / waits for ['"](.*)['"], (?:held by|from) /.exec(waits[index] ?? "")?.[1];
    const [x, y] = points[points.length >> 1];
    return [
      h("path.wait", { d: `M${points.join("L")}`, "marker-end": "url(#arrowhead)" }),
      what && names.length <= 4 && h("text.what", { x, y }, cut(what, 20)),
    ];
  }

  function node(name, index) {
    const [x, y] = at(index);
    const box = { x: x - NODE_WIDTH / 2, y: y - NODE_HEIGHT / 2, rx: 9 };
    return h(
      "g.node",
      { class: index === 0 && "victim" },
      h("title", {}, name),
      h("rect", { ...box, width: NODE_WIDTH, height: NODE_HEIGHT }),
      h("text", { x, y }, cut(name, 16)),
    );
  }

  const head = { id: "arrowhead", viewBox: "0 0 10 10", refX: 8, refY: 5, orient: "auto" };
  const label = `A cycle of waits: ${[...names, names[0]].join(" waits for ")}`;
  const sentence = (text, index) =>
    h("li", {}, index < ids.length ? h("a", { href: sessionHref(ids[index]) }, ltr(text)) : text);
  return panel(
    "Wait cycle",
    h(
      "svg.cycle",
      { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label },
      h(
        "defs",
        {},
        h(
          "marker",
          { ...head, markerWidth: 6, markerHeight: 6 },
          h("path", { d: "M0 0 10 5 0 10Z" }),
        ),
      ),
      names.map(arrow),
      names.map(node),
    ),
    h("ol.waits", {}, waits.map(sentence)),
  );
}
