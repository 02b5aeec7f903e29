// A payload's bytes, as text that can be edited and read back exactly.

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
// A text box turns CR into LF, and does not show other controls or a byte order mark.
const unsafeInTextBox = /[^\P{Cc}\n\t]|\ufeff/u;
const hexPairs = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));
const largestHex = 64 * 1024;

function asText(bytes) {
  try {
    const text = decoder.decode(bytes);
    return unsafeInTextBox.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

export const formats = {
  text: {
    read: (text) => encoder.encode(text),
    write(bytes) {
      const text = asText(bytes);
      if (text === undefined) throw new Error("a text box would change these bytes; use hex or Base64");
      return text;
    },
  },
  hex: {
    read(text) {
      const digits = text.replace(/\s/g, "");
      if (digits.length % 2 || /[^\da-f]/i.test(digits)) throw new Error("hex needs two digits, 0 to 9 or a to f, for each byte");
      return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
    },
    write: (bytes) => Array.from(bytes, (byte, i) => hexPairs[byte] + (i % 16 === 15 ? "\n" : " ")).join("").trimEnd(),
  },
  base64: {
    read(text) {
      try {
        return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
      } catch {
        throw new Error("that is not Base64");
      }
    },
    write: (bytes) => toBase64(bytes).replace(/.{64}/g, "$&\n"),
  },
};

export function bestFormat(bytes) {
  if (asText(bytes) !== undefined) return "text";
  return bytes.length <= largestHex ? "hex" : "base64";
}

export const bytesOf = ({ payload = "", payload_base64 }) => (payload_base64 ? formats.base64.read(payload_base64) : encoder.encode(payload));
