// What the office knows of one site: its last report, its contacts and its commands. None of it crosses the link.
import { action, confirm } from "../actions.js";
import { addressOf } from "../address.js";
import { local } from "../api.js";
import { h } from "../dom.js";
import { age, between, count, dateAndClock, joined, number, shorten, size, span } from "../format.js";
import { problemItem } from "../overview/verdict.js";
import { button, empty, feedNote, heading, item, name, pill, row, staleness, stat, table } from "../parts.js";
import { andMore, payloadPreview } from "./messages.js";
import { contactBars, lastHeard, roomLeft } from "./sites.js";

const shownContacts = 12;

// The level and the words for each thing that can become of a command.
const fates = {
  delivered: ["ok", "reached a subscriber"],
  held: ["notice", "held for a subscriber"],
  kept: ["notice", "kept at the site"],
  arrived: ["notice", "reached the site"],
  unheard: ["warning", "nobody heard it"],
  expired: ["warning", "expired"],
  cancelled: [undefined, "cancelled"],
  dropped: ["critical", "dropped"],
};

export const loadSite = (site, call) => local.get("sites", { name: site }, call);

export const siteView = {
  title: "Site",
  tab: "sites",
  feeds: {
    site: { every: 2000, load: ({ place }, call) => loadSite(place.name ?? "", call) },
    commands: { every: 2000, load: ({ place }, call) => local.get("sites/commands", { name: place.name, limit: 25 }, call) },
  },
  draw({ status }, { site: feed, commands }) {
    const site = feed.value?.sites[0];
    if (!site) return h("section.card", heading("Site"), feedNote(feed));
    const open = site.connected && h("a.button", { href: addressOf({ site: site.name }) }, "Open through the link");
    return [reportCard(feed, status, open), h("div.pair", commandsCard(site, commands, status), contactsCard(site, status.time))];
  },
};

export function reportCard(feed, status, ...actions) {
  const { time, sites: [site] } = feed.value;
  const { report, verdict } = site;
  return h("section.card.report", { key: "report", "data-level": verdict.level },
    heading(site.name, joined(report ? `last report ${between(report.time, time)} ago` : "no report yet", staleness(feed, status)), actions),
    feedNote(feed),
    h("p.verdict.foreign", verdict.text),
    h("dl.facts",
      stat("Last heard", lastHeard(site, time), site.silent_after_seconds > 0 && `a problem after ${span(site.silent_after_seconds)}`),
      report && [
        stat("Waiting", number(report.pending), report.pending > 0 && `oldest ${age(report.oldest)}`),
        stat("Parked", number(report.parked)),
        stat("Room left", roomLeft(report), `${report.used_percent}% used`),
        stat("This month", size(report.month_bytes), "on its links"),
      ],
      stat("Received", number(site.received), joined(site.rejected > 0 && `${number(site.rejected)} rejected`, site.missing > 0 && `${number(site.missing)} missing`))),
    h("ul.problems", report?.problems.map(problemItem)),
    h("p.quiet.foreign.particulars", joined(
      report && `layover ${shorten(report.version, 60)}`, site.address && `from ${site.address}`, site.prefix && `topics under ${site.prefix}`,
      report?.dial_every_seconds && `calls every ${span(report.dial_every_seconds)}`, report && (report.manage ? "can be managed from here" : "read-only from here"))));
}

function contactsCard(site, now) {
  const contacts = (site.contacts ?? []).toReversed();
  return h("section.card", { id: "contacts" },
    heading("Contact", "the last 24 hours, and the latest connections"),
    contactBars(site),
    contacts.length === 0 && empty("It has never connected."),
    contacts.length > 0 && table(["From", "For", "Connections"], contacts.slice(0, shownContacts).map(({ from, to, connections }) =>
      row(from, [dateAndClock(from), " ", !to && pill("ok", "connected")], between(from, to ?? now), number(connections)))),
    andMore(contacts.length - shownContacts));
}

function commandsCard(site, feed, status) {
  const { total = 0, mark, waiting = [], finished = [] } = feed.value ?? {};
  const outcomes = Object.entries(fates).map(([state, [, words]]) => site.command_outcomes?.[state] && `${words}: ${number(site.command_outcomes[state])}`);
  const cancel = (command) => button("Cancel…", action(() => askToCancel(site.name, { id: command.id }, [command], 1)), { "aria-label": `Cancel ${shorten(command.topic)}` });
  return h("section.card", { id: "commands" },
    heading("Commands", joined(`${number(site.commands)} waiting`, staleness(feed, status)),
      total > 1 && button(`Cancel all ${number(total)}…`, action(() => askToCancel(site.name, { all: true, mark }, waiting.slice(0, 5), total)))),
    feedNote(feed),
    feed.value && total + finished.length === 0 && empty("None. A message that is published here for the site waits until it connects."),
    h("ul.items", waiting.map((command) => commandItem(command, status.time, cancel(command)))),
    andMore(total - waiting.length),
    finished.length > 0 && h("div.subsection", h("h3", "Held at the site or finished"), h("p.quiet", joined(...outcomes)),
      h("ul.items", finished.map((command) => commandItem(command, status.time)))));
}

function commandItem(command, now, control) {
  const [level, words] = fates[command.state] ?? ["notice", command.state];
  return item(command.id,
    h("div.grow",
      h("p", name(command.topic), " ", pill(level, words)),
      payloadPreview(command),
      h("p.quiet.foreign", joined(command.reason, now && `${between(command.time, now)} ago`, `id ${shorten(command.id)}`))),
    control);
}

function askToCancel(site, which, first, total) {
  confirm({
    title: `Cancel ${total === 1 ? "this command" : count(total, "command")} for ${site}?`,
    body: [
      h("p", "The site will never get what is cancelled. A command that is already on its way cannot be."),
      h("ul.items", first.map((command) => commandItem(command))), andMore(total - first.length),
    ],
    yes: total === 1 ? "Cancel it" : "Cancel them", no: total === 1 ? "Keep it" : "Keep them", danger: true,
    work: async () => `Cancelled ${count((await local.post("sites/cancel", { name: site, ...which })).messages, "command")}.`,
  });
}
