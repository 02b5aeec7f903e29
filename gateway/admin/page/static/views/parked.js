// The parked messages, and what can be done about one or many.
import { action, confirm } from "../actions.js";
import { change, linkTo } from "../address.js";
import { h } from "../dom.js";
import { count, joined, number, shorten } from "../format.js";
import { button, empty, feedNote, heading, item, link, name, pill, staleness } from "../parts.js";
import { token } from "../token.js";
import { amend } from "./amend.js";
import { choice, listQuery, pager, searchBox, sortOrder, toolbar, upstreamChoice } from "./list.js";
import { messageList, particulars, payloadPreview, where } from "./messages.js";

const orders = { "": "Oldest first", topic: "By topic", size: "Biggest first" };
const reasons = [["", "Every reason"], ["rejected", "Rejected"], ["exhausted", "Exhausted"]];

export const noneParked = () => empty("None. A message that an upstream will not take is set aside here, and its lane goes on.");

// queryOf gives the query for a place.
export const parkedFeed = (queryOf) => ({
  every: 10_000, watch: ({ parked, dropped }) => [parked, dropped.discarded, dropped.amended],
  load: ({ api, place, mayManage }, call) => api.get("parked", { ...queryOf(place), payloads: mayManage }, call),
});

const filterOf = ({ upstream, lane, reason, search }) => ({ upstream, lane, reason, search: search?.trim() || undefined });

export const parkedView = {
  title: "Parked",
  feeds: { parked: { ...parkedFeed((place) => ({ ...listQuery(place), ...filterOf(place) })), costly: true } },
  draw(page, { parked: feed }) {
    const { place, status } = page;
    const { parked = [], total } = feed.value ?? {};
    return h("section.card",
      heading("Parked messages", joined(feed.value && count(total, "message"), staleness(feed, status)), bulkButtons(page.api, filterOf(place), total)),
      toolbar(
        searchBox(page, "Search topics, ids and errors"), upstreamChoice(page), choice(page, "reason", "Reason", reasons), sortOrder(page, orders),
        place.lane !== undefined &&
          button(`Lane ${shorten(place.lane, 30)} ×`, () => change({ lane: undefined }), { class: "foreign", "aria-label": "Show every lane" })),
      feedNote(feed),
      total === 0 && (status.parked === 0 ? noneParked() : empty("No parked message matches.")),
      parkedList(page, parked),
      pager(page, total));
  },
};

export function bulkButtons(api, filter, total) {
  const all = filter.lane === undefined && !filter.reason && !filter.search;
  return total > 1 && [
    button(`Retry all ${number(total)}…`, action(() => askToRetry(api, { ...filter, all }))),
    button(`Discard all ${number(total)}…`, action(() => askToDiscard(api, { ...filter, all }))),
  ];
}

export const parkedList = (page, messages) => [
  h("ul.items", messages.map((message) => parkedItem(page, message))),
  messages.length > 0 && !token() && h("p.empty", "To see payloads and mend these, open the link that ", h("code", "layover page"), " prints."),
];

function parkedItem({ api, status, place }, message) {
  const { upstream, seq, topic, lane } = message;
  const choice = (label, work) => button(label, action(work), { "aria-label": `${label} ${shorten(topic)}` });
  const removed = status.upstreams.some((other) => other.name === upstream && other.state === "removed");
  return item(`${seq} ${upstream}`,
    h("div.grow",
      h("p", name(topic), " ", pill("warning", message.reason), " ",
        place.lane === undefined && h("span.quiet.foreign", link(linkTo("parked", { lane }), lane === topic ? "all in its lane" : `all in ${shorten(lane, 40)}`))),
      h("p.cause.foreign", message.last_error),
      removed && h("p.error.foreign", `Nothing can send it: ${upstream} is no longer configured.`),
      payloadPreview(message),
      particulars(message, `to ${upstream}`)),
    h("div.actions",
      choice("Retry", () => retry(api, { upstream, seq })),
      choice("Amend", () => amend(api, { upstream, seq })),
      choice("Discard", () => askToDiscard(api, { upstream, seq }))));
}

const leftParked = (n) => `Nothing can send ${count(n, "other")}, whose upstream is no longer configured.`;

async function retry(api, filter) {
  const { messages, unsendable } = await api.post("parked/retry", filter);
  return `Queued ${count(messages, "message")} again.${unsendable ? ` ${leftParked(unsendable)}` : ""}`;
}

// The mark of the dry run goes with the change, which then spares whatever is parked meanwhile.
async function dryRun(api, call, filter) {
  const preview = await api.post(call, { ...filter, dry_run: true });
  if (preview.messages === 0) throw new Error("no parked message matches");
  return preview;
}

const scope = ({ upstream, lane, reason, search }) =>
  h("p.quiet.foreign", joined(`To ${upstream ?? "any upstream"}`, lane !== undefined && `in the lane ${shorten(lane)}`, reason, search && `with "${shorten(search)}"`));

async function askToRetry(api, filter) {
  const { messages, unsendable, first, mark } = await dryRun(api, "parked/retry", filter);
  confirm({
    title: `Retry ${count(messages, "message")}${where(api)}?`,
    body: [scope(filter), h("p", "Each joins the end of its lane, with the same id. ", unsendable > 0 && leftParked(unsendable)), messageList(first, messages)],
    yes: "Retry", work: () => retry(api, { ...filter, mark }),
  });
}

async function askToDiscard(api, filter) {
  const { messages, first, mark } = await dryRun(api, "parked/discard", filter);
  const one = messages === 1;
  confirm({
    title: `Discard ${one ? "this message" : count(messages, "message")}${where(api)}?`,
    body: [scope(filter), h("p", `${one ? "It" : "They"} will never be delivered, and this cannot be undone.`), messageList(first, messages)],
    yes: "Discard", no: one ? "Keep it" : "Keep them", danger: true,
    work: async () => `Discarded ${count((await api.post("parked/discard", { ...filter, mark })).messages, "message")}.`,
  });
}
