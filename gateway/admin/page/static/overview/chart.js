// Draws a stretch of the backlog, with its outages, as the contents of an SVG element.
import { h } from "../dom.js";
import { clock, short } from "../format.js";

export const outageKinds = { offline: "Link down", paused: "Paused", stopped: "No record" };

const margin = { left: 40, right: 8, top: 10, bottom: 24 };
const tickSeconds = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const tickRoom = 76;

const plotWidth = ({ width }) => width - margin.left - margin.right;

export const timeAt = (view, x) => view.from + ((x - margin.left) / plotWidth(view)) * (view.to - view.from);

export function chart(view, picked) {
  const { from, to, width, height, points, outages } = view;
  const [right, bottom] = [width - margin.right, height - margin.bottom];
  const levels = countTicks(Math.max(...points.map(({ pending }) => pending)));
  const x = (time) => tenths(margin.left + (Math.max(0, time - from) / (to - from)) * plotWidth(view));
  const y = (pending) => tenths(bottom - (pending / levels.at(-1)) * (bottom - margin.top));
  const marked = picked || points.at(-1);
  return [
    h("g", outages.map((outage) => {
      const band = { x: x(outage.from), width: Math.max(2, x(outage.to) - x(outage.from)) };
      return h(`g.outage.${outage.state}`,
        h("rect.band", { ...band, y: margin.top, height: bottom - margin.top }),
        h("rect", { ...band, y: bottom + 1, height: 4 }));
    })),
    h("g", levels.map((level) => [
      h("line.grid", { x1: margin.left, x2: right, y1: y(level), y2: y(level) }),
      h("text", { x: margin.left - 8, y: y(level) + 4, "text-anchor": "end" }, short(level)),
    ])),
    h("g", timeTicks(view).filter(({ time }) => x(time) < width - tickRoom / 3).map(({ time, label }) =>
      h("text", { x: x(time), y: height - 3, "text-anchor": "middle" }, label))),
    h("g", runs(points, outages).map((run) => {
      const line = `M${run.map(({ time, pending }) => `${x(time)},${y(pending)}`).join("L")}`;
      return [h("path.area", { d: `${line}V${bottom}H${x(run[0].time)}Z` }), h("path.line", { d: line })];
    })),
    picked && h("line.cursor", { x1: x(picked.time), x2: x(picked.time), y1: margin.top, y2: bottom }),
    h("circle", { cx: x(marked.time), cy: y(marked.pending), r: 4 }),
  ];
}

const tenths = (n) => Math.round(n * 10) / 10;

// The line is broken where the gateway has no record.
function runs(points, outages) {
  const gaps = outages.filter(({ state }) => state === "stopped").map(({ from, to }) => (from + to) / 2);
  const result = [];
  points.forEach((point, i) => {
    if (i === 0 || gaps.some((gap) => points[i - 1].time <= gap && gap < point.time)) result.push([]);
    result.at(-1).push(point);
  });
  return result;
}

// Returns round numbers from zero to the peak or above. The scale has a minimum, so that a few messages in flight do
// not look like a backlog.
function countTicks(peak) {
  const top = Math.max(peak, 20);
  const power = 10 ** Math.floor(Math.log10(top / 4));
  const step = [1, 2, 5, 10].map((n) => n * power).find((n) => n >= top / 4);
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, i) => i * step);
}

// Returns ticks at round times in the browser's time zone.
function timeTicks(view) {
  const least = ((view.to - view.from) / plotWidth(view)) * tickRoom;
  const step = 1000 * (tickSeconds.find((seconds) => seconds * 1000 >= least) ?? tickSeconds.at(-1));
  const zone = new Date(view.to).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let time = Math.ceil((view.from - zone) / step) * step + zone; time <= view.to; time += step) {
    ticks.push({ time, label: clock(time, step < 60_000) });
  }
  return ticks;
}
