// Keeps the token for this tab. Unlike a cookie, session storage is not shared with the host's other ports.

const key = "layover-token";
let current = withStorage((storage) => storage.getItem(key)) ?? "";

// A browser that blocks storage still has the token until the next reload.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const token = () => current;

export function setToken(value) {
  current = value;
  withStorage((storage) => storage.setItem(key, value));
}

// Takes a whole link or a bare token. What could not go in a header is no token.
export function parseToken(text) {
  const [bare, fragment] = text.trim().split("#");
  const value = fragment === undefined ? bare : (new URLSearchParams(fragment).get("token") ?? "");
  return /^[!-~]+$/.test(value) ? value : "";
}

// Takes the token out of the address bar, where it would be seen, bookmarked and passed on.
export function takeTokenFromLink() {
  if (!location.hash.includes("token=")) return;
  setToken(parseToken(location.hash));
  history.replaceState(null, "", location.pathname + location.search);
}
