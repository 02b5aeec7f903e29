// The pieces that several views are made of.
import { askForToken } from "./actions.js";
import { h } from "./dom.js";
import { shorten, span } from "./format.js";
import { wasRejected } from "./token.js";

export const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);

export const link = (href, ...content) => h("a", { href }, content);

export const pill = (level, text) => h("span.pill", { "data-level": level }, text);

// A name that a device or a site chose, which may be of any length. The pointer shows more of it.
export function name(text, href) {
  const shown = shorten(text);
  return h(`${href ? "a" : "span"}.name.foreign`, { href, title: shown === text ? undefined : shorten(text, 600) }, shown || h("span.quiet", "(no name)"));
}

export const heading = (title, aside, ...actions) =>
  h("div.heading", h("h2", { tabindex: -1 }, title), h("p.quiet.aside", aside), h("div.actions", actions));

export const empty = (text) => h("p.empty", text);

// What to say in place of a feed's value, or beside it if the latest call failed.
export function feedNote({ value, error }) {
  if (!error) return !value && empty("Loading…");
  if (error.status === 401) {
    return h("p.empty", wasRejected() ? "That token is not this gateway's. " : "This needs the gateway's token. ", button("Unlock", askForToken));
  }
  return h("p.error.foreign", value ? `This may be out of date: ${error.message}` : error.message);
}

// Says how old a polled list is, if it is older than "Live" suggests. The gateway caches a list that is costly to make.
export function staleness(feed, status) {
  if (!feed.polls || !feed.value) return false;
  const cachedFor = feed.value.time ? Date.parse(status.time) - Date.parse(feed.value.time) : 0;
  const behind = Math.max(Date.now() - feed.at, cachedFor);
  return (feed.overdue || cachedFor > 15_000) && `as of ${span(behind / 1000)} ago`;
}

export const stat = (label, value, note) => h("div", h("dt", label), h("dd", value), h("dd.quiet", note));

export const meter = (label, value, max) => h("progress", { "aria-label": label, value, max: Math.max(max, 1) });

// The first column names the row, and takes the width that the others leave. In a narrow card each row is a block, in
// which each cell carries its column's title.
export const table = (titles, rows, kind = "") =>
  h("table", { class: kind },
    h("thead", h("tr", titles.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", rows.map(({ key, cells: [first, ...rest] }) =>
      h("tr", { key, "data-row": "", tabindex: -1 },
        h("th", { scope: "row" }, first), rest.map((cell, i) => h("td", { "data-title": titles[i + 1] }, cell))))));

export const row = (key, ...cells) => ({ key, cells });

export const item = (key, ...content) => h("li", { key, "data-row": "", tabindex: -1 }, content);
