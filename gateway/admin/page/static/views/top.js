// Which topics and devices the traffic is for, and where the month's bill is heading.
import { change } from "../address.js";
import { h } from "../dom.js";
import { date, dateAndClock, joined, number, size, span } from "../format.js";
import { button, empty, feedNote, heading, meter, name, row, staleness, stat, table } from "../parts.js";

const windows = { hour: "Last hour", day: "Last day", month: "Billing month" };

const windowOf = (place) => place.window ?? "day";

export const topView = {
  title: "Traffic",
  feeds: { top: { every: 5000, load: ({ api, place }, call) => api.get("top", { window: windowOf(place), limit: 15 }, call) } },
  draw({ place, status }, { top: feed }) {
    return [
      h("section.card",
        heading("Traffic", joined("Topics, payloads and properties, before compression and headers", staleness(feed, status)),
          h("div.segments", { role: "group", "aria-label": "Time shown" }, Object.entries(windows).map(([window, label]) =>
            button(label, () => change({ window }), { "aria-pressed": window === windowOf(place) })))),
        feedNote(feed)),
      feed.value?.flows.map(flowCard),
    ];
  },
};

function flowCard(flow) {
  const { direction, upstream, forecast } = flow;
  const title = { sent: `Sent to ${upstream}`, received: `Received from ${upstream}`, published: "Published here" }[direction];
  return h("section.card", { key: title, "data-direction": direction },
    heading(title, `since ${dateAndClock(flow.from)}`),
    h("dl.facts",
      stat("Messages", number(flow.messages), size(flow.bytes)),
      direction === "sent" && stat("On the wire", size(flow.wire_bytes ?? 0), "both ways, with headers"),
      forecast && forecastFacts(forecast)),
    forecast?.cap_bytes > 0 && meter("Data cap used", forecast.used_bytes, forecast.cap_bytes),
    forecast?.cap_reached && h("p.cause", `At this rate the cap is reached on ${dateAndClock(forecast.cap_reached)}, before the ${forecast.period} ends.`),
    flow.messages === 0 ? empty("Nothing in this time.")
      : h("div.rankings", ranking("Topic", flow.topics, flow.bytes), direction !== "received" && ranking("Device", flow.devices, flow.bytes)));
}

const forecastFacts = ({ period, ends, used_bytes, bytes, cap_bytes, basis_seconds }) => [
  stat(`This ${period} so far`, size(used_bytes), cap_bytes ? `of a cap of ${size(cap_bytes)}` : "no cap is set"),
  stat(`Forecast to ${date(ends)}`, size(bytes), `at the rate of the last ${span(basis_seconds)}`),
];

function ranking(title, { rows, other }, total) {
  const share = (key, label, { messages, bytes, uncounted_bytes }) => {
    const atLeast = uncounted_bytes ? "at least " : "";
    return row(key, [label, meter("Share of the bytes", bytes, total)], atLeast + number(messages), atLeast + size(bytes), `${number((100 * bytes) / (total || 1))}%`);
  };
  return h("div", table([title, "Messages", "Bytes", "Share"], [
    ...rows.map((ranked) => share(`=${ranked.name}`, ranked.name ? name(ranked.name) : h("span.quiet", "The gateway itself"), ranked)),
    ...(other.messages > 0 ? [share("other", h("span.quiet", "All others"), other)] : []),
  ]));
}
