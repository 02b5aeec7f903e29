// Brings the document in line with a description of it. Strings only ever become text nodes, and nodes that have
// not changed are left alone, so focus and selection outlive an update.

const svgTags = new Set(["svg", "g", "path", "rect", "line", "circle", "text", "title"]);
// Controls, and the marks that make text read in another order than it is stored.
const misleading = /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu;
// No script puts more than a few marks on one letter. Hundreds would be drawn across the rows around it.
const stackedMarks = /(\p{M}{4})\p{M}+/gu;
const descriptions = new WeakMap();

export const byId = (id) => document.getElementById(id);

// Describes an element, such as h("p.quiet", {key}, "text"). The attributes may be left out. A child that is
// false, undefined or "" is nothing. A key follows a child from one update to the next.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = children[0]?.constructor === Object && !children[0].tag;
  const { key, ...attributes } = hasAttributes ? children.shift() : {};
  if (classes.length > 0) attributes.class = classes.join(" ");
  return { tag, key, attributes, children };
}

export function render(parent, ...children) {
  const existing = new Map([...parent.childNodes].map((node) => [descriptions.get(node)?.identity ?? node, node]));
  const wanted = children.flat(Infinity).flatMap((child, place) => {
    if (!child) return [];
    const identity = `${child.tag} ${child.key ?? place}`;
    const node = existing.get(identity) ?? create(child.tag);
    existing.delete(identity);
    if (child.tag) updateElement(node, child);
    else updateText(node, child);
    descriptions.set(node, { identity, attributes: child.attributes });
    return [node];
  });
  for (const stale of existing.values()) stale.remove();

  // Moving a node would cost it its focus or selection, so the others move around it. Only one can stay put. Reading the
  // selection makes the browser lay the page out, so that is done only if the order has changed.
  const holding = (inner) => inner && wanted.find((node) => node.contains(inner));
  const reordered = wanted.filter((node) => node.parentNode).some((node, i) => node !== parent.childNodes[i]);
  const fixed = reordered && (holding(document.activeElement) ?? holding(getSelection().anchorNode));
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node === fixed) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(tag) {
  if (!tag) return document.createTextNode("");
  return svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function updateElement(element, { attributes, children }) {
  const before = descriptions.get(element)?.attributes ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (name.startsWith("on")) element[name] = value;
    else if (value === undefined) element.removeAttribute(name);
    else if (value !== before[name]) element.setAttribute(name, value);
  }
  render(element, children);
  // A field shows its property, not its attribute. Between changes of the description, it is the operator's to type in.
  const isField = element instanceof HTMLInputElement || element instanceof HTMLSelectElement;
  if (isField && attributes.value !== before.value && element.value !== attributes.value) element.value = attributes.value;
}

// Replaces only the part that differs, so that a selection elsewhere in the text stays.
function updateText(node, text) {
  const shown = text.replace(misleading, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`).replace(stackedMarks, "$1…");
  const old = node.data;
  if (old === shown) return;
  const shorter = Math.min(old.length, shown.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === shown[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === shown.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, shown.slice(start, shown.length - end));
}
