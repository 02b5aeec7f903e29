// Keeps the keyboard's place when the control that it was on has gone. The focus goes to the row that took its row's
// place, and not to a button there, which a second Enter would press.

let last;

function remember(element) {
  const row = element.closest("[data-row]");
  last = { element, card: element.closest(".card"), list: row?.parentNode, index: row && [...row.parentNode.children].indexOf(row) };
}

// Call it after each update.
export function keepFocus() {
  if (!last) return;
  if (last.element.isConnected) return remember(last.element);
  if (document.activeElement !== document.body) return;
  const { card, list, index } = last;
  last = undefined;
  const row = list?.isConnected && (list.children[index] ?? list.lastElementChild);
  const heading = (card?.isConnected ? card : document.querySelector("#view")).querySelector("h2");
  (row || heading)?.focus({ preventScroll: true });
}

addEventListener("focusin", ({ target }) => target.closest("main") && remember(target));
// A click on the background puts the focus nowhere, and it is left there.
addEventListener("click", ({ target }) => {
  if (!target.closest("dialog") && document.activeElement === document.body) last = undefined;
}, { capture: true });
addEventListener("close", keepFocus, { capture: true });
