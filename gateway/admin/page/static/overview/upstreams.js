// A card for each upstream: its link, its backlog and its pace.
import { action, openDialog } from "../actions.js";
import { byId, h, render } from "../dom.js";
import { age, between, days, joined, number, protocolName, rate, size, span } from "../format.js";
import { button, meter, pill, stat } from "../parts.js";
import { where } from "../views/messages.js";

const levels = { idle: "ok", delivering: "ok", standby: "ok", "between-calls": "ok", stalled: "warning", offline: "warning" };
// What stands in place of a time to drain while a state lasts.
const holdups = { paused: "Paused", removed: "Never", standby: "On standby", "between-calls": "Next call" };

export function showUpstreams({ api, status: { upstreams, time } }) {
  render(byId("upstreams"), upstreams.map((upstream) => card(api, upstream, time)));
}

function card(api, up, now) {
  const failing = up.last_error && levels[up.state] !== "ok" && (!up.connected || up.state === "stalled");
  return h("article.card", { key: up.name, "data-state": up.state },
    h("div.heading",
      h("h2.foreign", { tabindex: -1 }, up.name),
      pill(levels[up.state] ?? "notice", up.state.replace("-", " ")),
      up.pause === "bulk" && pill("notice", "bulk paused"),
      h("p.quiet.foreign.grow", joined(up.address, protocolName(up.protocol), link(up, now))),
      h("div.actions", up.state !== "removed" && controls(api, up))),
    h("dl.facts",
      stat("Waiting", number(up.pending), backlog(up)),
      stat("Delivering", rate(up.deliver_rate), `${rate(up.accept_rate)} coming in`),
      stat("Time to drain", drain(up), lastDelivery(up, now)),
      stat("Room left", room(up), up.share_bytes > 0 && `${size(up.used_bytes)} of ${size(up.share_bytes)} used`),
      up.wire && stat("On the wire", size(up.wire.sent + up.wire.received), wire(up))),
    up.connected && up.drain_seconds >= 1 && meter("Backlog drained", up.drain_from - up.pending, up.drain_from),
    failing && h("p.cause.foreign", `Last error: ${up.last_error}`),
    up.notes?.map((note) => h("p.quiet.foreign", note)));
}

function link(up, now) {
  if (up.state === "standby") return `stands by for ${up.standby_for}`;
  if (up.state === "between-calls") return up.next_call && `next call in ${between(now, up.next_call)}`;
  return up.since && `${up.connected ? "connected" : "not connected"} for ${between(up.since, now)}`;
}

// What thinning holds back waits on purpose, and is in no lane.
function backlog({ pending, pending_bytes, oldest, held_back = 0 }) {
  return joined(pending > held_back && `${size(pending_bytes)}, oldest ${age(oldest)}`, held_back > 0 && `${number(held_back)} held by thinning`);
}

// A crash may lose the time of the last delivery, but not the count.
function lastDelivery({ last_delivery, delivered }, now) {
  return last_delivery ? `last delivery ${between(last_delivery, now)} ago` : delivered === 0 && "no delivery yet";
}

function drain(up) {
  if (up.pending <= (up.held_back ?? 0)) return "Drained";
  if (up.state in holdups) return holdups[up.state];
  if (up.keeping_up) return "Keeping up";
  if (!up.connected) return "No link";
  if (up.drain_seconds !== undefined) return span(Math.max(up.drain_seconds, 1));
  return up.state === "limited" ? "Held by a limit" : "Not shrinking";
}

function room(up) {
  if (up.full) return "Full";
  return up.room_days === undefined ? size(Math.max(0, up.share_bytes - up.used_bytes)) : days(up.room_days);
}

function wire({ wire: { sent, cap, capped }, forecast }) {
  if (!cap) return `${size(sent)} of it sent`;
  return capped ? `over its cap of ${size(cap)}` : `of ${size(cap)}${forecast ? `, heading for ${size(forecast.bytes)}` : ""}`;
}

function controls(api, { name: upstream, state, pause, waiting_lanes }) {
  const control = (label, work) => button(label, action(work), { "aria-label": `${label.replace("…", "")}: ${upstream}` });
  const call = (path, outcome) => () => api.post(path, { upstream }).then(() => outcome);
  const waits = ["offline", "stalled", "between-calls"].includes(state) || waiting_lanes > 0;
  return [
    pause !== "all" && waits && control("Try now", call("flush", `Trying ${upstream} now.`)),
    pause ? control("Resume", call("resume", `Resumed ${upstream}.`)) : control("Pause…", () => askToPause(api, upstream)),
  ];
}

function askToPause(api, upstream) {
  render(byId("pause-title"), `Pause ${upstream}${where(api)}?`);
  openDialog(byId("pause-dialog"), async ({ extent }) => {
    const [{ pause }] = await api.post("pause", { upstream, bulk: extent.value === "bulk" });
    return pause === "bulk" ? `Paused ${upstream} for bulk. Only raised priorities go.` : `Paused ${upstream}.`;
  });
}
