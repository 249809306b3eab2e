// Incidents over time, as bars stacked by problem. A click on a bar shows its incidents.

import { h } from "../dom.js";
import { clock, count, number, span } from "../format.js";
import { changed } from "../route.js";

const HOUR_MS = 3_600_000;
// This many of any step make a round time.
const BARS_A_LABEL = 12;

const sum = (counts) => counts.reduce((a, b) => a + b, 0);

/** The class that gives a problem its colour, in the plot and on its card. */
export const seriesClass = (series) => `series-${series ?? "rest"}`;

export function plot({ startMs, stepMs, names, bars }) {
  const peak = Math.max(...bars.map(sum), 1);
  const style = stepMs > HOUR_MS ? "day" : stepMs === HOUR_MS ? "weekday" : "minutes";
  const width = 100 / bars.length;

  function bar(counts, index) {
    const x = `${(index + 0.12) * width}%`;
    const lines = counts.flatMap((each, n) => (each ? `${each} × ${names[n] ?? "elsewhere"}` : []));
    // One incident must still show beside a thousand.
    const scale = Math.max((sum(counts) / peak) * 100, 3) / (sum(counts) || 1);
    let top = 100;
    const [since, until] = [index, index + 1].map((n) =>
      new Date(startMs + n * stepMs).toISOString(),
    );
    const onclick = () => location.assign(changed({ since, until }));
    return h(
      "g",
      sum(counts) > 0 ? { onclick, class: "filled" } : {},
      h("title", {}, [clock(startMs + index * stepMs, "full"), ...lines].join("\n")),
      h("rect.slot", { x, y: 0, width: `${width * 0.76}%`, height: "100%" }),
      counts.map((each, n) => {
        const box = { x, y: `${(top -= each * scale)}%`, height: `${each * scale}%`, rx: 1.5 };
        const series = seriesClass(n < names.length ? n : null);
        return each > 0 && h("rect", { ...box, width: `${width * 0.76}%`, class: series });
      }),
    );
  }

  function label(_, index) {
    const time = startMs + index * stepMs;
    if (time % (BARS_A_LABEL * stepMs) !== 0) return null;
    const anchor = index < 6 ? "start" : index > bars.length - 6 ? "end" : "middle";
    const x = `${index * width}%`;
    return [
      h("rect", { x, width: 1, height: 4 }),
      h("text", { x, y: 17, "text-anchor": anchor }, clock(time, style)),
    ];
  }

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
    h("svg.bars", { role: "img", "aria-label": summary }, bars.map(bar)),
    h("svg.axis", { "aria-hidden": "true" }, bars.map(label)),
  );
}
