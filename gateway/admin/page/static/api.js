// Calls the gateway, or a site through it. An error has the HTTP status, or none if there was no answer.
import { rejectToken, token } from "./token.js";

const quickTimeout = 8000;
const longTimeout = 120_000;

async function call(path, { bearer = token(), quick = false, cancel = new AbortController(), ...options }) {
  const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const timer = setTimeout(() => cancel.abort(), quick ? quickTimeout : longTimeout);
  let response, text;
  try {
    // The path is relative, so the page also works beneath a proxy's prefix.
    response = await fetch(path, { ...options, headers, cache: "no-store", signal: cancel.signal });
    text = await response.text();
  } catch (cause) {
    throw new Error("the gateway does not answer", { cause });
  } finally {
    clearTimeout(timer);
  }
  const answer = response.headers.get("Content-Type")?.startsWith("application/json") && JSON.parse(text);
  if (response.ok && answer) return answer;
  if (response.status === 401) rejectToken(bearer);
  throw Object.assign(new Error(answer?.error ?? `the answer was HTTP ${response.status}`), { status: response.status });
}

// The API of this gateway, or of one of its sites. An action keeps the one that it began with, whatever the address
// does meanwhile.
export function apiOf(site) {
  const pathOf = (name) => {
    // A browser would resolve these names as steps in the path, and so call the office itself.
    if (site === "." || site === "..") throw new Error("a browser cannot open a site of that name");
    return site ? `api/v1/site/${encodeURIComponent(site)}/${name}` : `api/v1/${name}`;
  };
  return {
    site,
    async get(name, query = {}, options = {}) {
      return call(`${pathOf(name)}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined))}`, options);
    },
    async post(name, body) {
      return call(pathOf(name), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
    },
  };
}

export const local = apiOf();

// Fails on a wrong token, even where reading needs none.
export const checkToken = (bearer) => local.get("parked", { limit: 1, payloads: true }, { bearer });
