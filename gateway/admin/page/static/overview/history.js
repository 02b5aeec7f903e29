// The backlog over time: which stretch is shown, and which moment is being read.
import { chart, outageKinds, timeAt } from "./chart.js";
import { byId, h, render } from "../dom.js";
import { clock, count, size, span } from "../format.js";

const shortest = 60_000;
const keptLive = 600;
const svg = byId("chart");

let longest = 24 * 3600_000;
// Readings from the status, which carry the line on from the last history.
let live = [];
let all;
let cursor;

const pointOf = ({ time, pending, pending_bytes }) => ({ time: Date.parse(time), pending, bytes: pending_bytes });

export function forgetHistory() {
  [live, all, cursor] = [[], undefined, undefined];
}

export function showHistory(history, status) {
  const now = pointOf(status);
  const recorded = (history?.points ?? []).map(pointOf).filter(({ time }) => time < now.time);
  const known = history ? Date.parse(history.time) : -Infinity;
  live = [...live.filter(({ time }) => time > known && time < now.time).slice(-keptLive), now];
  all = { points: [...recorded, ...live], outages: (history?.outages ?? []).map((outage) => ({
    ...outage, from: Date.parse(outage.from), to: outage.to ? Date.parse(outage.to) : endOfOpen(outage, status, known),
  })) };
  draw();
}

// The status is newer than the history, so it says whether an outage that was open there still is.
function endOfOpen({ upstream: name, state }, { upstreams, time }, known) {
  const upstream = upstreams.find((other) => other.name === name);
  return upstream?.state === state ? Date.parse(time) : Math.min(known, Date.parse(time));
}

// The chart is no longer than the record, so that a minute of it fills the width as well as a day does.
function view() {
  const to = all.points.at(-1).time;
  const from = Math.max(to - longest, Math.min(all.points[0].time, to - shortest));
  const { width, height } = svg.getBoundingClientRect();
  return {
    from, to, width, height,
    points: all.points.filter(({ time }) => time >= from),
    outages: all.outages.filter((outage) => outage.to > from),
  };
}

const nearest = (points, time) => points.reduce((a, b) => (Math.abs(b.time - time) < Math.abs(a.time - time) ? b : a));

function draw() {
  if (!all) return;
  const shown = view();
  const picked = cursor !== undefined && nearest(shown.points, cursor);
  render(svg, shown.width > 0 && chart(shown, picked));
  svg.setAttribute("aria-label", "Messages waiting, over time. The arrow keys read it.");
  render(byId("readout"), picked ? reading(picked, shown) : summary(shown));
  render(byId("legend"), h("li.pending", "Waiting"), Object.entries(outageKinds).map(([state, label]) =>
    shown.outages.some((outage) => outage.state === state) && h(`li.${state}`, label)));
}

function summary({ from, to, points, outages }) {
  const peak = Math.max(...points.map(({ pending }) => pending));
  const offline = merged(outages.filter(({ state }) => state === "offline"));
  const lost = offline.reduce((sum, outage) => sum + outage.to - Math.max(outage.from, from), 0);
  const links = offline.length === 0 ? "no outage" : `${count(offline.length, "outage")}, ${span(lost / 1000)} in all`;
  return `In the last ${span((to - points[0].time) / 1000)}: a peak of ${count(peak, "message")}, and ${links}.`;
}

// Time in which several upstreams were down counts once.
function merged(outages) {
  const spans = [];
  for (const { from, to } of outages.toSorted((a, b) => a.from - b.from)) {
    const last = spans.at(-1);
    if (last && from <= last.to) last.to = Math.max(last.to, to);
    else spans.push({ from, to });
  }
  return spans;
}

function reading({ time, pending, bytes }, { outages }) {
  const down = outages.filter((outage) => outage.upstream && outage.from <= time && time <= outage.to);
  return [`${clock(time, true)} · ${count(pending, "message")} waiting, ${size(bytes)}`,
    ...down.map(({ upstream, state, from, to }) => `${upstream} ${state} for ${span((to - from) / 1000)}`)].join(" · ");
}

function moveCursor(time) {
  cursor = time;
  // Only what the operator asks for is read aloud.
  byId("readout").setAttribute("aria-live", time === undefined ? "off" : "polite");
  draw();
}

svg.onpointermove = svg.onpointerdown = (event) => moveCursor(timeAt(view(), event.clientX - svg.getBoundingClientRect().left));
svg.onpointerleave = (event) => {
  if (event.pointerType === "mouse") moveCursor(undefined);
};
svg.onblur = () => moveCursor(undefined);
svg.onkeydown = (event) => {
  const { points, to } = view();
  const at = points.indexOf(nearest(points, cursor ?? to));
  const next = { ArrowLeft: at - 1, ArrowRight: at + 1, PageUp: at - 20, PageDown: at + 20, Home: 0, End: Infinity }[event.key];
  if (next === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  moveCursor(points[Math.max(0, Math.min(next, points.length - 1))].time);
};

for (const button of byId("ranges").children) {
  button.onclick = () => {
    for (const other of byId("ranges").children) other.setAttribute("aria-pressed", other === button);
    longest = button.dataset.minutes * 60_000;
    draw();
  };
}

new ResizeObserver(draw).observe(svg);
