// Keeps the view in the address's fragment, such as #view=lanes&search=pump&page=2, so that it can be reloaded,
// bookmarked and passed on. With site=NAME, the view is of that site, through its link.

let changed;

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const addressOf = (params) =>
  `#${new URLSearchParams(Object.entries(params).filter(([, value]) => value !== undefined))}`;

// The address of another view of the same gateway.
export const linkTo = (view, params) => addressOf({ site: place().site, view, ...params });

// Changes part of the address. A change of anything but the page goes back to the first page. With replace, the Back
// button passes over it.
export function change(params, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf({ ...place(), page: undefined, ...params }));
  changed();
}

export function onNavigate(listener) {
  changed = listener;
  addEventListener("hashchange", listener);
}
