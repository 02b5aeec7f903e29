// Purges waiting messages, after showing which.
import { confirm, openDialog } from "../actions.js";
import { byId, h, render } from "../dom.js";
import { count, size } from "../format.js";
import { messageList, where } from "./messages.js";

const unitSeconds = { s: 1, m: 60, h: 3600, d: 86400 };

// Makes a dry run, and returns the step that asks. what finishes the sentence "They are waiting …".
export async function previewPurge(api, filter, what) {
  const preview = await api.post("purge", { ...filter, dry_run: true });
  if (preview.messages === 0) throw new Error("no waiting message matches");
  const shownAt = Date.now();
  return () => confirm({
    title: `Purge ${count(preview.messages, "message")}${where(api)}?`,
    body: [
      h("p.foreign", `${size(preview.bytes)}, waiting ${what}. This cannot be undone. What is in flight or arrives from now on stays.`),
      messageList(preview.first ?? [], preview.messages),
    ],
    yes: "Purge", no: "Keep them", danger: true,
    async work() {
      // What has grown old enough while the question was open was not in the preview.
      const older = filter.older_than_seconds && filter.older_than_seconds + (Date.now() - shownAt) / 1000;
      const purged = await api.post("purge", { ...filter, older_than_seconds: older, mark: preview.mark });
      return `Purged ${count(purged.messages, "message")} (${size(purged.bytes)}).`;
    },
  });
}

export function askWhatToPurge({ api, status, place }) {
  const fields = byId("purge-dialog").querySelector("form").elements;
  render(fields.upstream, h("option", { value: "" }, "Every upstream"), status.upstreams.map(({ name }) => h("option", { key: name, value: name }, name)));
  fields.upstream.value = place.upstream ?? "";
  openDialog(byId("purge-dialog"), () => {
    const [upstream, topic, age] = [fields.upstream.value, fields.topic.value, fields.age.value.trim()];
    const filter = { upstream, topic, older_than_seconds: age ? secondsOf(age) : undefined, all: !topic && !age };
    return previewPurge(api, filter, `for ${upstream || "any upstream"}${topic && ` on ${topic}`}${age && ` for over ${age}`}`);
  });
}

function secondsOf(age) {
  const [, amount, unit] = age.toLowerCase().match(/^(\d+(?:\.\d+)?) *([smhd])$/) ?? [];
  if (!(amount > 0)) throw new Error(`"${age}" is not an age such as 90m, 12h or 7d`);
  return amount * unitSeconds[unit];
}
