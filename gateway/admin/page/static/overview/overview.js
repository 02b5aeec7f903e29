// The first view: whether data is getting through, and the top of each list.
import { change, linkTo } from "../address.js";
import { byId, h, render } from "../dom.js";
import { count, joined, number } from "../format.js";
import { button, empty, feedNote, heading, link, staleness } from "../parts.js";
import { deviceTable } from "../views/devices.js";
import { laneKey, laneName, laneTable, trouble } from "../views/lanes.js";
import { bulkButtons, noneParked, parkedFeed, parkedList } from "../views/parked.js";
import { showHistory } from "./history.js";
import { showLedger } from "./ledger.js";
import { showUpstreams } from "./upstreams.js";
import { showVerdict } from "./verdict.js";

// A site's link may be metered, so its overview costs only its status, and its chart if that is asked for.
const onlyLocal = ({ site }) => !site;

export const overview = {
  title: "Overview",
  feeds: {
    history: {
      every: 20_000, wanted: ({ site, chart }) => !site || chart, load: ({ api }, call) => api.get("history", {}, call),
      // A change of state begins or ends an outage, and the history may have it only by the next second.
      watch: ({ upstreams, time }, history) => !agree(upstreams, history?.outages ?? []) && time,
    },
    parked: { ...parkedFeed(() => ({ limit: 5 })), wanted: onlyLocal },
    devices: { every: 3000, wanted: onlyLocal, load: ({ api }, call) => api.get("devices", { limit: 8 }, call) },
    biggest: { every: 2000, wanted: onlyLocal, load: ({ api }, call) => api.get("lanes", { sort: "size", limit: 8 }, call) },
    stuck: { every: 2000, wanted: onlyLocal, load: ({ api }, call) => api.get("lanes", { sort: "trouble", limit: 4 }, call) },
  },
  // Its cards are in the document already.
  draw(page, { history, parked, devices, biggest, stuck }) {
    showVerdict(page.status);
    showUpstreams(page);
    showLedger(page.status);
    showChart(page, history);
    render(byId("parked"), parked && parkedCard(page, parked));
    render(byId("lanes"), biggest && lanesCard(page, biggest, stuck));
    render(byId("devices"), devices && devicesCard(page, devices));
  },
};

const agree = (upstreams, outages) => upstreams.every(({ name, state }) =>
  outages.find(({ upstream, to }) => upstream === name && !to)?.state === (state === "offline" || state === "paused" ? state : undefined));

function showChart({ status }, feed) {
  const note = feed ? feedNote(feed) : h("p.empty", "The chart is a larger download than the rest. ", button("Load the chart", () => change({ chart: "true" })));
  byId("history").classList.toggle("unloaded", !feed?.value);
  render(byId("chart-note"), note);
  if (feed?.value) showHistory(feed.value, status);
}

const seeAll = (view, total, shown, params) => total > shown && h("p.see-all", link(linkTo(view, params), `See all ${number(total)}`));

function parkedCard(page, feed) {
  const { parked = [], total } = feed.value ?? {};
  return [
    heading("Parked messages", staleness(feed, page.status), bulkButtons(page.api, {}, total)),
    feedNote(feed),
    total === 0 && noneParked(),
    h("div", parkedList(page, parked)),
    seeAll("parked", total, parked.length),
  ];
}

function lanesCard(page, biggest, stuck) {
  const [big, failing] = [biggest.value?.lanes ?? [], stuck.value?.lanes ?? []];
  return [
    failing.length > 0 && h("div.stuck",
      heading("Stuck lanes", joined(count(stuck.value.total, "lane"), staleness(stuck, page.status))),
      feedNote(stuck),
      h("ul", failing.map((lane) => h("li", { key: laneKey(lane) }, h("p", laneName(lane, page.status)), trouble(lane)))),
      seeAll("lanes", stuck.value.total, failing.length, { sort: "trouble" })),
    heading("Biggest lanes", joined(big.length > 0 && count(biggest.value.total, "lane"), staleness(biggest, page.status))),
    feedNote(biggest),
    biggest.value?.total === 0 && empty("Nothing is waiting in any lane."),
    laneTable(page, big),
    seeAll("lanes", biggest.value?.total, big.length),
  ];
}

function devicesCard({ status }, feed) {
  const { devices = [], total } = feed.value ?? {};
  return [
    heading("Devices", joined(total > 0 && `${number(total)} connected`, staleness(feed, status))),
    feedNote(feed),
    total === 0 && empty("No device is connected."),
    deviceTable(devices, status),
    seeAll("devices", total, devices.length),
  ];
}
