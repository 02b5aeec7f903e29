// Opens the view that the address names, and joins its feeds to it.
//
// A view has a title, its feeds, and draw(page, feeds). A page is { place, api, status, mayManage }: the address's
// parameters, and the API and status of the gateway that is shown, which is this one or a site.
import { onChange } from "./actions.js";
import { onNavigate, place } from "./address.js";
import { apiOf, checkToken, local } from "./api.js";
import { byId, h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { keepFocus } from "./focus.js";
import { showFrame } from "./frame.js";
import { forgetHistory } from "./overview/history.js";
import { overview } from "./overview/overview.js";
import { feedNote } from "./parts.js";
import { onTokenChange, takeTokenFromLink, token } from "./token.js";
import { devicesView } from "./views/devices.js";
import { lanesView, laneView } from "./views/lanes.js";
import { parkedView } from "./views/parked.js";
import { sessionsView, sessionView } from "./views/sessions.js";
import { loadSite, reportCard, siteView } from "./views/site.js";
import { sitesView } from "./views/sites.js";
import { topView } from "./views/top.js";

const views = new Map(Object.entries({
  lanes: lanesView, lane: laneView, parked: parkedView, devices: devicesView, sessions: sessionsView, session: sessionView,
  top: topView, sites: sitesView, site: siteView,
}));

const own = new Feed({ every: 1000, load: (call) => local.get("status", {}, { ...call, quick: true }), show });
// The site that is open, if any: its name, its status, and what the office knows of it.
let site;
// The view that is open, with its feeds. Its key changes when what they hold would be of something else.
let open = { feeds: {} };

function page() {
  const mayManage = token() !== "" && (!site || Boolean(site.known.value?.sites[0].report?.manage));
  return { place: open.place, api: apiOf(site?.name), status: (site?.status ?? own).value, mayManage };
}

function openSite(name) {
  site?.status.stop();
  site?.known.stop();
  site = name && {
    name,
    status: new Feed({ load: (call) => apiOf(name).get("status", {}, call), show }),
    known: new Feed({ every: 3000, load: (call) => loadSite(name, call), show }),
  };
}

function openView(key) {
  const view = views.get(open.place.view) ?? overview;
  for (const feed of Object.values(open.feeds)) feed.stop();
  const wanted = Object.entries(view.feeds).filter(([, { wanted }]) => !wanted || wanted(open.place));
  // Nothing polls across a site's link.
  const feedOf = (spec) => new Feed({ ...spec, every: site ? undefined : spec.every, load: (call) => spec.load(page(), call), show });
  open = { place: open.place, key, view, feeds: Object.fromEntries(wanted.map(([name, spec]) => [name, feedOf(spec)])) };
  forgetHistory();
}

function navigate() {
  const before = open.place;
  open.place = place();
  const { site: name, view, name: subject, chart } = open.place;
  const movedSite = (name || undefined) !== site?.name;
  if (movedSite) openSite(name || undefined);
  const key = JSON.stringify([name, view, subject, chart]);
  if (key !== open.key) openView(key);
  if (movedSite || view !== before?.view) scrollTo(0, 0);
  if (movedSite) refresh();
  else refreshView();
  show();
}

function refreshView() {
  for (const feed of Object.values(open.feeds)) feed.refresh();
}

async function refresh() {
  own.refresh();
  if (site) {
    const asked = site;
    asked.status.refresh();
    // What the office knows says whether the site will give payloads.
    await asked.known.refresh();
    if (asked !== site) return;
  }
  refreshView();
  show();
}

function show() {
  const now = page();
  const feeds = Object.values(open.feeds);
  // A site that cannot be asked is shown by its last report.
  const away = site?.status.error;
  const drawn = now.status && !away;
  showFrame(now, open.view, own, site && { refresh, feeds: open.view === overview || away ? [site.status, ...feeds] : feeds });
  byId("board").hidden = !drawn || open.view !== overview;
  render(byId("view"), h("div.cards", { key: open.key }, drawn ? open.view.draw(now, open.feeds) : site && unopened()));
  if (now.status && !own.error) for (const feed of feeds) feed.notice(now.status);
  keepFocus();
}

const unopened = () => [
  h("section.card", feedNote({ error: site.status.error })),
  site.known.value && own.value && reportCard(site.known, own.value),
];

// A wrong token is found out at once, and not at the first change. The failure itself marks it as rejected.
const verifyToken = () => token() && checkToken(token()).catch(() => {});

takeTokenFromLink();
verifyToken();
navigate();
own.refresh();
onChange(refresh);
onTokenChange(refresh);
onNavigate(() => {
  if (takeTokenFromLink()) verifyToken();
  navigate();
});
document.addEventListener("visibilitychange", () => document.hidden || (site ? own.refresh() : refresh()));
// Time passes even when no answer comes.
setInterval(show, 1000);
