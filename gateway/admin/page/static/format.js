// Numbers, sizes and times, in the words that the commands use.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (n) => whole.format(n);
export const short = (n) => compact.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const decimal = (n) => (n < 100 ? rough : whole).format(n);
export const rate = (perSecond) => (perSecond > 0 && perSecond < 0.5 ? `${decimal(perSecond * 60)}/min` : `${decimal(perSecond)}/s`);

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${decimal(bytes / 1024 ** power)}\u00a0${units[power]}`;
}

export function span(seconds) {
  const s = Math.round(Math.max(seconds, 0));
  const [days, hours, minutes] = [s / 86400, (s / 3600) % 24, (s / 60) % 60].map(Math.floor);
  if (days > 0) return `${days}d\u00a0${hours}h`;
  if (hours > 0) return `${hours}h\u00a0${minutes}m`;
  return minutes > 0 ? `${minutes}m\u00a0${s % 60}s` : `${s}s`;
}

export const age = ({ seconds, at_least }) => (at_least ? "over " : "") + span(seconds);

// Both times are the gateway's, whose clock may be decades from the browser's.
export const between = (then, now) => span((Date.parse(now) - Date.parse(then)) / 1000);

export function days(n) {
  if (n > 730) return "over 2 years";
  return n < 2 ? span(n * 86400) : count(Math.floor(n), "day");
}

// Cuts the middle out of a long name, since names often differ only at their ends.
export function shorten(text, most = 100) {
  const characters = text.length > most ? Array.from(text) : text;
  if (characters.length <= most) return text;
  const tail = Math.floor(most / 3);
  return `${characters.slice(0, most - tail - 1).join("")}…${characters.slice(-tail).join("")}`;
}

// Joins the parts that are present.
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const protocolName = (protocol = "") => protocol.replace(/^(?=\d)/, "MQTT ");

export const clock = (time, withSeconds) =>
  new Date(time).toLocaleTimeString("en-GB", { timeStyle: withSeconds ? "medium" : "short" });

export const date = (time) => new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short" });

export const dateAndClock = (time) => `${date(time)}, ${clock(time)}`;
