// Messages as the lists and the confirmations show them.
import { h } from "../dom.js";
import { age, joined, number, shorten, size } from "../format.js";
import { item, name } from "../parts.js";
import { bytesOf, formats } from "../payload.js";

export function payloadPreview(message) {
  const text = message.payload_base64 ? formats.hex.write(bytesOf(message)).replaceAll("\n", " ") : message.payload;
  return text && h("p.payload.foreign", message.payload_base64 && h("span.quiet", "hex "), text, message.truncated && "…");
}

export const particulars = (message, ...more) =>
  h("p.quiet.foreign", joined(...more, size(message.size), message.retain && "retained", `received ${age(message.age)} ago`, `id ${shorten(message.id)}`));

// The first of total messages.
export const messageList = (messages, total) => [
  h("ul.items", messages.map((message, i) =>
    item(i, h("div.grow", h("p", name(message.topic)), payloadPreview(message), particulars(message))))),
  andMore(total - messages.length),
];

export const andMore = (n) => n > 0 && h("p.empty", `… and ${number(n)} more`);

// Names the site in a question, so that a change meant for the office is not made there.
export const where = ({ site }) => (site ? ` at ${site}` : "");
