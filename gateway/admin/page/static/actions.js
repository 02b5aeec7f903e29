// What the page's actions share: asking for the token, a dialog that stays open on failure, and a toast with the
// outcome.
import { checkToken } from "./api.js";
import { byId, render } from "./dom.js";
import { parseToken, setToken, token } from "./token.js";

let changed;
let toastTimer;

export function onChange(listener) {
  changed = listener;
}

export function toast(text) {
  clearTimeout(toastTimer);
  render(byId("toast"), text);
  toastTimer = setTimeout(() => render(byId("toast")), 8000);
}

// Makes a button's click handler. If the work returns a string, that is shown as a toast.
export const action = (work) => async ({ currentTarget: button }) => {
  if (!token()) return askForToken();
  await whileBusy(button, async () => finish(await work()), (error) => toast(`That failed: ${error.message}.`));
};

// Opens a dialog. Its form does the work, and closes it unless that fails. If the work returns a function, that is
// the next step, and runs once the dialog has closed.
export function openDialog(dialog, work) {
  const form = dialog.querySelector("form");
  showError(form, "");
  form.querySelector("[value=cancel]").onclick = () => dialog.close();
  form.onsubmit = (event) => {
    event.preventDefault();
    showError(form, "");
    whileBusy(form, async () => {
      const outcome = await work(form.elements);
      dialog.close();
      finish(outcome);
    }, (error) => (dialog.open ? showError(form, error.message) : toast(`That failed: ${error.message}.`)));
  };
  dialog.showModal();
}

// Asks before a change. The answer that is nearest to hand is no.
export function confirm({ title, body, yes, no = "Cancel", danger = false, work }) {
  const dialog = byId("confirm-dialog");
  render(byId("confirm-title"), title);
  render(byId("confirm-body"), body);
  render(dialog.querySelector("[value=cancel]"), no);
  render(byId("confirm-yes"), yes);
  byId("confirm-yes").className = danger ? "danger" : "primary";
  openDialog(dialog, work);
}

export const showError = (form, text) => render(form.querySelector(".error"), text);

// Runs the work unless the element is already busy. It is not disabled, because that would take its focus away.
async function whileBusy(element, work, fail) {
  if (element.hasAttribute("aria-busy")) return;
  element.setAttribute("aria-busy", "true");
  await work().catch(fail);
  element.removeAttribute("aria-busy");
}

function finish(outcome) {
  if (!outcome) return;
  if (typeof outcome === "function") return outcome();
  toast(outcome);
  changed();
}

export function askForToken() {
  openDialog(byId("token-dialog"), async (fields) => {
    const bearer = parseToken(fields.token.value);
    if (bearer === "") throw new Error("that is neither a token nor a link that has one");
    await checkToken(bearer).catch((error) => {
      throw error.status === 401 ? new Error("that is not this gateway's token") : error;
    });
    setToken(bearer);
    fields.token.value = "";
    return "Unlocked, for as long as this tab is open.";
  });
}

// By the second click of a double click, another row or a dialog may have moved under the pointer. So that click does
// nothing, except on controls that are made to be repeated. Some touch screens do not count clicks, hence the distance.
let lastClick;
addEventListener("click", (event) => {
  if (event.detail === 0) return; // from the keyboard
  const near = lastClick && event.timeStamp - lastClick.timeStamp < 500 && Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < 12;
  lastClick = event;
  if ((event.detail === 1 && !near) || !event.target.closest("button:not([data-repeats]), a")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
