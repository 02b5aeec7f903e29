// Keeps the token for this tab. Unlike a cookie, session storage is not shared with the host's other ports.
import { addressOf, place } from "./address.js";

// The gateway's login document reads this key too.
const key = "layover-token";
let current = withStorage((storage) => storage.getItem(key)) ?? "";
let rejected = false;
let changed;

// A browser that blocks storage still has the token until the next reload.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const token = () => current;

// Whether the last token was wrong, which is not the same as never having had one.
export const wasRejected = () => rejected;

export function onTokenChange(listener) {
  changed = listener;
}

export function setToken(value, { wrong = false } = {}) {
  [current, rejected] = [value, wrong];
  withStorage((storage) => storage.setItem(key, value));
  changed?.();
}

// Forgets a token that the gateway has refused, unless it has been replaced since.
export function rejectToken(value) {
  if (value !== "" && value === current) setToken("", { wrong: true });
}

// Takes a whole link or a bare token. What could not go in a header is no token.
export function parseToken(text) {
  const [bare, fragment] = text.trim().split("#");
  const value = fragment === undefined ? bare : (new URLSearchParams(fragment).get("token") ?? "");
  return /^[!-~]+$/.test(value) ? value : "";
}

// Takes the token out of the address bar, where it would be seen, bookmarked and passed on. Reports whether it was there.
export function takeTokenFromLink() {
  const { token: given, ...rest } = place();
  if (given === undefined) return false;
  const value = parseToken(location.hash);
  history.replaceState(null, "", location.pathname + location.search + addressOf(rest).replace(/^#$/, ""));
  setToken(value, { wrong: value === "" });
  return true;
}
