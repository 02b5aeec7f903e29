// The devices that are connected.
import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { between, count, joined, number, protocolName, shorten } from "../format.js";
import { empty, feedNote, heading, name, row, staleness, table } from "../parts.js";
import { listQuery, pager, searchBox, sortOrder, toolbar } from "./list.js";

const orders = { "": "By client id", published: "Most published first", age: "Longest connected first" };

export const deviceTable = (devices, status) => devices.length > 0 &&
  table(["Client id", "Published", "Connected"], devices.map((device) =>
    row(device.client_id, identity(device), number(device.published), between(device.since, status.time))));

const identity = ({ client_id, user, address, protocol, subscriptions }) => [
  name(client_id, linkTo("session", { name: client_id })),
  h("p.quiet.foreign", joined(user && shorten(user), address, protocolName(protocol), subscriptions > 0 && count(subscriptions, "subscription"))),
];

export const devicesView = {
  title: "Devices",
  feeds: { devices: { every: 3000, load: ({ api, place }, call) => api.get("devices", listQuery(place), call) } },
  draw(page, { devices: feed }) {
    const { devices = [], total } = feed.value ?? {};
    return h("section.card",
      heading("Devices", joined(feed.value && count(total, "device"), staleness(feed, page.status))),
      toolbar(searchBox(page, "Search devices"), sortOrder(page, orders)),
      feedNote(feed),
      total === 0 && empty(page.place.search ? "No device matches." : "No device is connected."),
      deviceTable(devices, page.status),
      pager(page, total));
  },
};
