// Incidents over time, as bars stacked by place.

import { h } from "../dom.js";
import { clock, count, number, span } from "../format.js";

const HOUR_MS = 3_600_000;
const LABELS = 6;

const sum = (counts) => counts.reduce((a, b) => a + b, 0);

/** The class that gives a place its colour, in the plot and on its card. */
export const seriesOf = ({ places }, place) =>
  places.includes(place) ? `series-${places.indexOf(place)}` : "series-rest";

export function plot(data) {
  const { startMs, stepMs, places, bars } = data;
  const peak = Math.max(...bars.map(sum), 1);
  const style = stepMs >= 3 * HOUR_MS ? "day" : "minutes";
  const width = 100 / bars.length;

  function bar(counts, index) {
    const x = `${(index + 0.12) * width}%`;
    const lines = counts.flatMap((each, n) =>
      each ? `${each} × ${places[n] ?? "elsewhere"}` : [],
    );
    // One incident must still show beside a thousand.
    const scale = Math.max((sum(counts) / peak) * 100, 3) / (sum(counts) || 1);
    let top = 100;
    return h(
      "g",
      {},
      h("title", {}, [clock(startMs + index * stepMs, "full"), ...lines].join("\n")),
      h("rect.slot", { x, y: 0, width: `${width * 0.76}%`, height: "100%" }),
      counts.map((each, n) => {
        const box = { x, y: `${(top -= each * scale)}%`, height: `${each * scale}%`, rx: 1.5 };
        const series = seriesOf(data, places[n]);
        return each > 0 && h("rect", { ...box, width: `${width * 0.76}%`, class: series });
      }),
    );
  }

  const times = Array.from(
    { length: LABELS },
    (_, n) => startMs + (n * bars.length * stepMs) / LABELS,
  );
  const summary = `${count(sum(bars.flat()), "incident")} since ${clock(startMs, "full")}`;
  return h(
    "figure.plot.card",
    {},
    h(
      "figcaption",
      {},
      h("b", {}, "Incidents over time"),
      h("span", {}, `Peak: ${number(peak)} in ${span(stepMs)}`),
    ),
    h("svg", { role: "img", "aria-label": summary }, bars.map(bar)),
    h(
      "div.axis",
      { "aria-hidden": "true" },
      times.map((time) => h("span", {}, clock(time, style))),
    ),
  );
}
