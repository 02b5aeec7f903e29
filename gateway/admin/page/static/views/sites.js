// The fleet: an office's sites, worst first.
import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { age, between, count, days, joined, number, shorten, size } from "../format.js";
import { empty, feedNote, heading, name, pill, row, staleness, table } from "../parts.js";
import { listQuery, pager, searchBox, sortOrder, toolbar } from "./list.js";

const orders = { "": "Worst first", name: "By name", pending: "Most waiting first", last_seen: "Longest unheard first" };
const levelNames = { critical: "critical", warning: "warning", notice: "notice", ok: "healthy" };

export const siteAddress = (site) => addressOf({ view: "site", name: site });

export function lastHeard({ connected, last_seen }, now) {
  if (connected) return "now";
  return last_seen ? `${between(last_seen, now)} ago` : "never";
}

export function roomLeft({ used_percent, room_days }) {
  if (used_percent >= 100) return "Full";
  return room_days === undefined ? `${100 - used_percent}%` : days(room_days);
}

// A bar for each of the last 24 hours, as high as the part of it in which the site was connected.
export function contactBars({ hours }) {
  const label = `In contact in ${hours.filter((percent) => percent > 0).length} of the last 24 hours`;
  const bar = (percent, i, kind) => {
    const height = Math.max(15, percent);
    return h(`rect.${kind}`, { x: i * 10, y: 100 - height, width: 8, height });
  };
  return h("svg.contact", { viewBox: "0 0 238 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    h("title", label), hours.map((percent, i) => [bar(100, i, "hour"), percent > 0 && bar(percent, i, "heard")]));
}

export const sitesView = {
  title: "Sites",
  feeds: { sites: { every: 3000, load: ({ api, place }, call) => api.get("sites", listQuery(place), call) } },
  draw(page, { sites: feed }) {
    const { sites = [], total, levels = {}, time } = feed.value ?? {};
    return h("section.card",
      heading("Sites", joined(feed.value && count(total, "site"), staleness(feed, page.status)),
        Object.entries(levelNames).map(([level, label]) => levels[level] > 0 && pill(level, `${number(levels[level])} ${label}`))),
      toolbar(searchBox(page, "Search sites and problems"), sortOrder(page, orders)),
      feedNote(feed),
      total === 0 && (page.place.search ? empty("No site matches.") : empty(["No site has been invited. ", h("code", "layover invite"), " makes one's URL."])),
      sites.length > 0 && table(["Site", "Last heard", "Last 24 h", "Waiting", "Oldest", "Room left", "This month", "Commands"], sites.map((site) => siteRow(site, time)), "wide"),
      pager(page, total));
  },
};

function siteRow(site, now) {
  const { report, verdict } = site;
  const reported = (describe) => (report ? describe(report) : "–");
  const backlog = Math.max(site.pending, report?.pending ?? 0); // the report counts all its upstreams
  return row(site.name,
    [
      name(site.name, siteAddress(site.name)), " ", pill(verdict.level, levelNames[verdict.level]), " ",
      site.state !== "connected" && [pill(undefined, site.state), " "],
      report && h("span.quiet.foreign", shorten(report.version, 30)),
      verdict.level !== "ok" && h("p.quiet.foreign", shorten(verdict.text, 240)),
    ],
    lastHeard(site, now), contactBars(site), number(backlog), backlog > 0 ? reported(({ oldest }) => age(oldest)) : "–",
    reported(roomLeft), reported(({ month_bytes }) => size(month_bytes)), number(site.commands));
}
