// What waits for local subscribers.
import { action } from "../actions.js";
import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { age, count, joined, number, shorten, size, span } from "../format.js";
import { button, empty, feedNote, heading, name, pill, row, staleness, stat, table } from "../parts.js";
import { listQuery, pager, searchBox, sortOrder, toolbar } from "./list.js";
import { andMore, messageList } from "./messages.js";
import { previewPurge } from "./purge.js";

const orders = { "": "Fullest first", age: "Oldest message first", name: "By client id" };
const levels = { connected: "ok", stuck: "warning" };
const shownFilters = 20;

const state = (session) => pill(levels[session.state], session.away_seconds ? `away for ${span(session.away_seconds)}` : session.state);

const particulars = ({ user, persistent, subscriptions }) =>
  joined(user && shorten(user), persistent ? "persistent" : "clean", count(subscriptions, "subscription"));

const oldest = (session) => (session.bytes > 0 ? age(session.oldest) : "–");

function purgeButton(api, { client_id, messages }) {
  const purge = () => previewPurge(api, { session: client_id }, `for the subscriber ${shorten(client_id)}, which keeps its session`);
  return messages > 0 && button("Purge…", action(purge), { "aria-label": `Purge ${shorten(client_id)}` });
}

export const sessionsView = {
  title: "Sessions",
  feeds: { sessions: { every: 3000, costly: true, load: ({ api, place }, call) => api.get("sessions", listQuery(place), call) } },
  draw(page, { sessions: feed }) {
    const { sessions = [], total } = feed.value ?? {};
    const room = page.status.session_room;
    return h("section.card",
      heading("Sessions", joined(feed.value && count(total, "session"), room && `${size(room.used_bytes)} of ${size(room.limit_bytes)} used`, staleness(feed, page.status))),
      toolbar(searchBox(page, "Search sessions"), sortOrder(page, orders)),
      feedNote(feed),
      total === 0 && empty(page.place.search ? "No session matches." : "There are no sessions."),
      sessions.length > 0 && table(["Client id", "Waiting", "Size", "Oldest", "Trimmed", ""], sessions.map((session) =>
        row(session.client_id,
          [name(session.client_id, linkTo("session", { name: session.client_id })), " ", state(session), h("p.quiet.foreign", particulars(session))],
          number(session.messages), size(session.bytes), oldest(session), number(session.trimmed), purgeButton(page.api, session)))),
      pager(page, total));
  },
};

export const sessionView = {
  title: "Session",
  tab: "sessions",
  feeds: { session: { every: 3000, costly: true, load: ({ api, place }, call) => api.get("session", { client_id: place.name, limit: 20 }, call) } },
  draw({ api, place, status }, { session: feed }) {
    const session = feed.value;
    return h("section.card",
      heading("Session", staleness(feed, status), session && purgeButton(api, session)),
      h("p.whole-name.foreign", { tabindex: 0 }, place.name),
      feedNote(feed),
      session && [
        h("p", state(session), " ", h("span.quiet.foreign", particulars(session))),
        h("dl.facts",
          stat("Waiting", number(session.messages), `${size(session.bytes)} on disk`), stat("Oldest", oldest(session)),
          stat("Trimmed", number(session.trimmed), "for lack of room")),
        h("div.subsection", h("h3", "Subscriptions"),
          session.filters.length === 0 && empty("None."),
          h("ul", session.filters.slice(0, shownFilters).map((filter) => h("li", name(filter)))),
          andMore(session.filters.length - shownFilters)),
        session.first.length > 0 && h("div.subsection", h("h3", "Waiting for it"), messageList(session.first, session.messages)),
      ]);
  },
};
