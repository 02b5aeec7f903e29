// The editor for a parked message. It lies outside what the feeds redraw.
import { confirm, openDialog, showError } from "../actions.js";
import { byId, h, render } from "../dom.js";
import { bestFormat, bytesOf, formats, toBase64 } from "../payload.js";
import { count } from "../format.js";

const dialog = byId("amend-dialog");
const form = dialog.querySelector("form");
const fields = form.elements;
let format;
let isEdited;

const edited = () => formats[format].read(fields.payload.value);

export async function amend(api, which) {
  const message = await api.get("parked/message", which);
  const original = bytesOf(message);
  render(byId("amend-cause"), `It was parked as ${message.reason}: ${message.last_error}`);
  fields.topic.value = message.topic;
  // The field drops line breaks, so only a topic that was edited is sent back.
  const shownTopic = fields.topic.value;
  showAs(bestFormat(original), original);

  const changes = () => {
    const bytes = edited();
    const same = bytes.length === original.length && bytes.every((byte, i) => byte === original[i]);
    return { topic: fields.topic.value === shownTopic ? undefined : fields.topic.value, payload_base64: same ? undefined : toBase64(bytes) };
  };
  isEdited = () => {
    try {
      return Object.values(changes()).some((value) => value !== undefined);
    } catch {
      return true; // what cannot be read is not what was shown
    }
  };
  openDialog(dialog, async () => {
    const amendment = { ...which, ...changes() };
    if (!isEdited()) throw new Error("nothing has changed; to send it as it is, cancel and retry");
    const { id } = await api.post("parked/amend", amendment);
    return `Amended, and queued as ${id}.`;
  });
}

function askBeforeClosing(event) {
  if (!isEdited()) return;
  event.preventDefault();
  confirm({
    title: "Discard your edit?", body: h("p", "The message stays parked as it is."), no: "Keep editing", yes: "Discard the edit", danger: true,
    // The editor closes last, so that the focus goes back to where it was opened from.
    work: () => () => dialog.close(),
  });
}

function showAs(name, bytes) {
  fields.payload.value = formats[name].write(bytes);
  fields.payload.setSelectionRange(0, 0);
  fields.format.value = format = name;
  showSize();
}

function showSize() {
  try {
    render(byId("amend-size"), count(edited().length, "byte"));
  } catch (error) {
    render(byId("amend-size"), error.message);
  }
}

fields.payload.oninput = showSize;

fields.format.onchange = () => {
  try {
    showAs(fields.format.value, edited());
    showError(form, "");
  } catch (error) {
    fields.format.value = format;
    showError(form, error.message);
  }
};

// A phone's Back button cancels the dialog. Escape is caught earlier, since a browser lets a page refuse only one
// cancel in a row.
dialog.oncancel = askBeforeClosing;
dialog.onkeydown = (event) => {
  if (event.key === "Escape") askBeforeClosing(event);
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
};
