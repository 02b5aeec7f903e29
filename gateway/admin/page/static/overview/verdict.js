// The verdict, and the problems behind it.
import { byId, h, render } from "../dom.js";

export function showVerdict({ verdict, problems }) {
  const [headline, ...detail] = sentences(verdict.text);
  byId("verdict").dataset.level = verdict.level;
  render(byId("headline"), headline);
  render(byId("verdict-detail"), detail.join(" "));
  render(byId("problems"), problems.map(problemItem));
}

// The gateway ends each problem's message with the next step.
export function problemItem({ code, level, message }) {
  const parts = sentences(message);
  const step = parts.length > 1 && parts.pop();
  return h("li", { "data-level": level },
    h("span.pill", code),
    h("div", h("p.foreign", parts.join(" ")), step && h("p.step", withCommands(step))));
}

const sentences = (text) => text.split(/(?<=\.) (?=[A-Z\d])/);

const withCommands = (text) => text.split(/'(layover [^']*)'/).map((part, i) => (i % 2 ? h("code", part) : part));
