// The search box, sort order and pages that every long list has. Their state is in the address.
import { change } from "../address.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { button } from "../parts.js";

const perPage = 25;
// The API reaches no further into a list.
const lastPage = 10_000 / perPage;
const typingPause = 250;
let typing;

const pageOf = (place) => Math.min(Math.max(Number.parseInt(place.page, 10) || 1, 1), lastPage);

export const listQuery = (place) =>
  ({ search: place.search, sort: place.sort, reverse: place.reverse, offset: (pageOf(place) - 1) * perPage, limit: perPage });

export const toolbar = (...controls) => h("div.toolbar", controls);

// A site is searched only on Enter, since each search crosses its link.
export function searchBox({ place }, label) {
  const search = (field) => field.isConnected && change({ search: field.value || undefined }, { replace: true });
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(search, typingPause, target);
  };
  return h("input", {
    type: "search", "aria-label": label, placeholder: label, autocapitalize: "off", spellcheck: false, value: place.search ?? "",
    ...(place.site ? { onchange: ({ target }) => search(target) } : { oninput }),
  });
}

// options are pairs of a value and its label. The value "" leaves the parameter out of the address.
export const choice = ({ place }, param, label, options) =>
  h("select", { "aria-label": label, value: place[param] ?? "", onchange: ({ target }) => change({ [param]: target.value || undefined }) },
    options.map(([value, text]) => h("option", { key: value, value }, text)));

export const sortOrder = (page, orders) => [
  choice(page, "sort", "Sort", Object.entries(orders)),
  button("Reverse", () => change({ reverse: page.place.reverse ? undefined : "true" }), { "aria-pressed": Boolean(page.place.reverse), "data-repeats": "" }),
];

export const upstreamChoice = (page) => (page.status.upstreams.length > 1 || page.place.upstream) &&
  choice(page, "upstream", "Upstream", [["", "Every upstream"], ...page.status.upstreams.map(({ name }) => [name, name])]);

export function pager({ place }, total = 0) {
  const [at, pages] = [pageOf(place), Math.max(1, Math.ceil(total / perPage))];
  if (pages === 1 && at === 1) return false;
  // A button with nowhere to go is not disabled, because that would take its focus away.
  const step = (label, to) => {
    const possible = to >= 1 && to <= Math.min(pages, lastPage);
    return button(label, () => possible && change({ page: to === 1 ? undefined : to }), { "aria-disabled": !possible, "data-repeats": "" });
  };
  const range = at > pages ? `This page is past the last of ${number(total)}`
    : `${number((at - 1) * perPage + 1)} to ${number(Math.min(at * perPage, total))} of ${number(total)}`;
  return h("div.pager",
    h("p.quiet", range, at === lastPage && pages > at && ". For the rest, search or reverse the order."),
    step("Previous", Math.min(at - 1, pages)), step("Next", at + 1));
}
