// What surrounds the views: their tabs, whether the page is live, and whether it may change things.
import { action, askForToken, confirm } from "./actions.js";
import { linkTo } from "./address.js";
import { byId, h, render } from "./dom.js";
import { between, clock, joined, short, shorten, span } from "./format.js";
import { button, link } from "./parts.js";
import { token, wasRejected } from "./token.js";
import { where } from "./views/messages.js";
import { siteAddress } from "./views/sites.js";

byId("unlock").onclick = askForToken;

// own is the feed of this gateway's status. remote is set while a site is open, and has the feeds that cross its link.
export function showFrame(page, view, own, remote) {
  const { status, place } = page;
  const { level, text, notice } = connection(own, place.site, remote);
  byId("pulse").dataset.level = level;
  render(byId("pulse"), text);
  byId("unreachable").hidden = !notice;
  render(byId("unreachable"), notice);
  document.body.classList.toggle("stale", level === "critical" || level === "warning");
  byId("unlock").hidden = token() !== "";
  render(byId("unlock"), wasRejected() ? "Wrong token · Unlock" : "Read-only · Unlock");
  byId("remote").hidden = !remote;
  render(byId("remote"), remote && remoteBanner(page, remote));

  const headline = level === "ok" || level === "notice" ? status?.verdict.text.match(/^[^.:]*/)[0] : text;
  document.title = joined(headline && shorten(headline), place.view && view.title, place.site, "layover");
  render(byId("about"), status && !remote && `running for ${between(status.started, status.time)}`);
  render(byId("views"), status && tabs(page, view.tab ?? place.view));
  render(byId("footer"), status && footer(page));
}

// Only data that has just come is called live. A process that is stopped leaves a call open, and fails none.
function connection(own, site, remote) {
  if (own.error?.status === 401) return { level: "critical", text: "Locked", notice: lockedNotice() };
  if (own.error) return { level: "critical", text: "No contact", notice: unreachableNotice(own) };
  if (own.overdue) return { level: "warning", text: `No answer for ${span((Date.now() - own.at) / 1000)}` };
  if (!remote) return own.value ? { level: "ok", text: "Live" } : { level: "notice", text: "Connecting" };
  if (remote.feeds.some((feed) => feed.loading)) return { level: "notice", text: `Asking ${shorten(site, 20)}` };
  const at = Math.min(...remote.feeds.map((feed) => feed.at));
  return { level: "notice", text: at ? `As of ${span((Date.now() - at) / 1000)} ago` : "Not live" };
}

const lockedNotice = () => [
  h("h2", wasRejected() ? "That is not this gateway's token." : "This gateway needs its token."),
  h("p", wasRejected() && "It may have been changed. ", "Run ", h("code", "sudo layover page"), " on the gateway, and open the link that it prints."),
];

const unreachableNotice = ({ error, at }) => [
  h("h2", "The page cannot reach the gateway."),
  h("p", `It keeps trying, but ${error.message}. Check the network, and `, h("code", "layover service status"), "."),
  at && h("p", `What follows is as of ${clock(at, true)}`, h("span", { "aria-hidden": true }, `, ${span((Date.now() - at) / 1000)} ago`), "."),
];

const remoteBanner = ({ place, mayManage, status }, { refresh }) => [
  h("p.grow.foreign", h("strong", `Site ${shorten(place.site)}`), ", through its link. That may be metered, so it is asked only when you ask.",
    status && !mayManage && [" Payloads and changes need ", h("code", "manage = true"), " there."]),
  link(siteAddress(place.site), "Back to the office"),
  button("Refresh", refresh),
];

function tabs({ status, place }, current) {
  const tab = (view, label, n) =>
    h("a", { key: label, href: linkTo(view), "aria-current": view === current ? "page" : undefined }, label, n > 0 && h("span.count", short(n)));
  return [
    tab(undefined, "Overview"),
    !place.site && (status.sites || current === "sites") && tab("sites", "Sites", status.sites?.total),
    tab("lanes", "Lanes", status.lanes),
    tab("parked", "Parked", status.parked),
    tab("devices", "Devices"),
    tab("sessions", "Sessions"),
    tab("top", "Traffic"),
  ];
}

const footer = ({ api, status }) => [
  h("p.grow", joined(
    `layover ${status.version}`,
    ...status.listeners.map(({ url }) => `listening on ${url}`),
    !status.clock_trusted && "the clock is not synchronised, so receive times are marked uncertain")),
  button("Reload the configuration…", action(() => confirm({
    title: `Reload the configuration${where(api)}?`,
    body: h("p", "The gateway reads its file again. If that has a fault, it goes on as it was, and the fault is shown here."),
    yes: "Reload", work: () => api.post("reload", {}).then(() => "Reloaded the configuration."),
  }))),
];
