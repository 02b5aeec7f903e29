// The ledger, laid out as a sum, and the disk.
import { byId, h, render } from "../dom.js";
import { heading, meter } from "../parts.js";
import { days, number, size } from "../format.js";

const line = (kind, label, n) => h(`div.${kind}`, { key: label }, h("dt", label), h("dd", number(n)));

export function showLedger(status) {
  const { accepted, delivered, pending, parked, dropped, refused, duplicates, unheard, disk } = status;
  const reasons = Object.entries(dropped);
  render(byId("ledger"),
    heading("Ledger"),
    h("dl.sum",
      line("part.delivered", "Delivered", delivered),
      unheard > 0 && line("detail", "with no subscriber", unheard),
      line("part.pending", "Waiting", pending),
      line("part.parked", "Parked", parked),
      line("part.dropped", "Dropped", reasons.reduce((sum, [, n]) => sum + n, 0)),
      reasons.map(([reason, n]) => line("detail", reason, n)),
      line("total", "Accepted", accepted),
      refused > 0 && line("aside.error", "Refused for lack of room", refused),
      duplicates > 0 && line("aside", "Repeats not queued", duplicates)),
    h("div.disk", { key: "disk" },
      h("div.heading", h("h3", "Room"), h("p.quiet", `${number(Math.floor(disk.fullness * 100))}% used`)),
      meter("Room used", disk.fullness, 1),
      h("p.quiet", roomLeft(disk), `The store takes ${size(disk.used_bytes)} of its ${size(disk.budget_bytes)}, and its disk has ${size(disk.free_bytes)} free.`)));
}

function roomLeft({ fullness, room_days }) {
  if (fullness >= 1) return "No room left. ";
  return room_days !== undefined && `Room for ${days(room_days)} with no link. `;
}
