// The lanes that hold something, and one lane's messages.
import { action } from "../actions.js";
import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { age, count, joined, number, shorten, size, span } from "../format.js";
import { button, empty, feedNote, heading, link, meter, name, row, staleness, stat, table } from "../parts.js";
import { listQuery, pager, searchBox, sortOrder, toolbar, upstreamChoice } from "./list.js";
import { messageList } from "./messages.js";
import { askWhatToPurge, previewPurge } from "./purge.js";

const orders = { "": "Biggest first", messages: "Most messages first", age: "Oldest first", name: "By name", trouble: "Only stuck lanes" };

export const laneKey = (lane) => JSON.stringify([lane.upstream, lane.name]);

export const laneName = (lane, status) => [
  name(lane.name, linkTo("lane", { name: lane.name })),
  status.upstreams.length > 1 && h("span.quiet.foreign", ` to ${lane.upstream}`),
  lane.priority !== 0 && h("span.quiet", ` priority ${lane.priority}`),
];

export const trouble = (lane) => lane.failures > 0 && [
  h("p.cause.foreign", lane.last_error),
  h("p.quiet", joined(
    `${count(lane.messages, "message")} held up`,
    `failed ${count(lane.failures, "time")} in a row`,
    lane.retry_in_seconds ? `next try in ${span(Math.ceil(lane.retry_in_seconds))}` : "due for another try")),
];

// With withActions, each row also has its trouble and a button that purges it.
export function laneTable({ api, status }, lanes, withActions) {
  const most = Math.max(...lanes.map((lane) => lane.bytes));
  return lanes.length > 0 && table(["Lane", "Waiting", "Size", "Oldest", ...(withActions ? [""] : [])], lanes.map((lane) =>
    row(laneKey(lane), [laneName(lane, status), meter("Size beside the biggest", lane.bytes, most), withActions && trouble(lane)],
      number(lane.messages), size(lane.bytes), age(lane.oldest), ...(withActions ? [purgeButton(api, lane)] : []))));
}

function purgeButton(api, { upstream, name: lane }) {
  const purge = () => previewPurge(api, { upstream, lane }, `in the lane ${shorten(lane)} for ${upstream}`);
  return button("Purge…", action(purge), { "aria-label": `Purge ${shorten(lane)}` });
}

export const lanesView = {
  title: "Lanes",
  feeds: {
    lanes: { every: 2000, load: ({ api, place }, call) => api.get("lanes", { ...listQuery(place), upstream: place.upstream }, call) },
  },
  draw(page, { lanes: feed }) {
    const { lanes = [], total } = feed.value ?? {};
    return h("section.card",
      heading("Lanes", joined(feed.value && count(total, "lane"), staleness(feed, page.status)),
        page.status.pending > 0 && button("Purge by topic or age…", action(() => askWhatToPurge(page)))),
      toolbar(searchBox(page, "Search lanes"), upstreamChoice(page), sortOrder(page, orders)),
      feedNote(feed),
      total === 0 && empty(page.place.search || page.place.sort === "trouble" ? "No lane matches." : "Nothing is waiting in any lane."),
      laneTable(page, lanes, true),
      pager(page, total));
  },
};

export const laneView = {
  title: "Lane",
  tab: "lanes",
  feeds: {
    lane: { every: 3000, load: ({ api, place }, call) => api.get("lane", { name: place.name ?? "", limit: 20 }, call).catch(noneIfMissing) },
  },
  draw({ api, place, status }, { lane: feed }) {
    return h("section.card",
      heading("Lane", staleness(feed, status), status.parked > 0 && link(linkTo("parked", { lane: place.name }), "Its parked messages")),
      h("p.whole-name.foreign", { tabindex: 0 }, place.name),
      feedNote(feed),
      feed.value?.length === 0 && empty("Nothing is waiting in this lane."),
      feed.value?.map((lane) => h("div.subsection", { key: lane.upstream },
        h("div.heading", h("h3.foreign", `To ${lane.upstream}`), purgeButton(api, lane)),
        h("dl.facts",
          stat("Waiting", number(lane.messages), size(lane.bytes)), stat("Oldest", age(lane.oldest)),
          stat("In flight", number(lane.in_flight)), stat("Priority", String(lane.priority))),
        trouble(lane),
        messageList(lane.first, lane.messages))));
  },
};

// A lane that has drained is no longer there, which is no error.
function noneIfMissing(error) {
  if (error.status === 404) return [];
  throw error;
}
