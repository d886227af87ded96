// What happened, and who did what.

import { keyFor, query } from "../api.js";
import { setOptions } from "../address.js";
import { h } from "../dom.js";
import { poll } from "../feeds.js";
import { absent, badge, card, chooser, empty, heading, jobLink, journal, muted, needs, nodeLink, prose, switcher } from "../parts.js";
import { SECOND, number } from "../words.js";

const MAX_EVENTS = 200;
const PAUSE_MS = 3000;
const HOURS = { "1h": 1, "": 24, "7d": 168, all: 0 };
// Each kind of event, with its label and the state whose colour it takes.
const KINDS = {
  write: ["Audit log: changes", "pending"],
  exec: ["Audit log: shells", "pending"],
  cut: ["Cuts", "cut off"],
  return: ["Returns", "ready"],
  crash: ["Crashes", "failed"],
  takeover: ["Takeovers", "pending"],
  rollback: ["Rollbacks", "fenced"],
  fence: ["Fences", "fenced"],
  check: ["Checks", "degraded"],
  reboot: ["Reboots", "degraded"],
  restart: ["Agent restarts"],
  timer: ["Timers"],
  disk: ["Disks", "degraded"],
  address: ["Addresses"],
  clone: ["Clones", "failed"],
};

export const sinceSwitcher = () => switcher("since", [["", "24h"], ["1h", "1h"], ["7d", "7d"], ["all", "All"]]);

export function history({ options }, agent) {
  const filter = (name, label) => {
    const oninput = (event) => setOptions({ [name]: event.target.value });
    return h("input", { type: "search", size: 12, placeholder: label, "aria-label": label, value: options[name], oninput });
  };
  const kinds = [["", "Everything"], ...Object.entries(KINDS).map(([kind, [label]]) => [kind, label])];
  return [
    heading(null, "History", null, [filter("site", "Site"), filter("node", "Node"), filter("job", "Job"), chooser("kind", "Kind", kinds)]),
    historyCard(options, agent, sinceSwitcher()),
  ];
}

export function historyCard({ since = "", kind, site, node, job, namespace }, agent, controls) {
  const place = { site: site?.trim(), node: node?.trim(), job: job?.trim(), namespace };
  const asked = query({ ...place, kind, since: (HOURS[since] ?? HOURS[""]) * 3600 * SECOND, limit: MAX_EVENTS });
  const feed = poll(`/v1/history?stale&${asked}`, { name: "history", pauseMs: PAUSE_MS });
  if (!feed.data) return card("What happened", controls, absent(feed));
  const { Events, Omitted, Recording } = feed.data;
  const hidden = { "operator:read": "who changed what", "node:read": "the events of nodes", "read-job": "the events of jobs" };
  return card(
    "What happened",
    controls,
    !Recording && empty("The history starts once every server is upgraded."),
    Object.entries(hidden).map(([right, what]) => agent.data?.Lacks.includes(right) && needs(what, right)),
    Events.length ? journal(Events, describe) : empty("Nothing to show for this time."),
    Omitted > 0 && h("footer", muted(`And ${number(Omitted)} earlier. Narrow the choice to see them.`)),
  );
}

function describe({ Kind, Text, Actor, Namespace, JobID, NodeID, NodeName }) {
  const about = [Actor && h("bdi", Actor), NodeName && nodeLink(NodeID, NodeName), JobID && jobLink(keyFor(Namespace, JobID))];
  return [h("p", badge(KINDS[Kind]?.[1], Kind), " ", Actor ? h("code", Text) : prose(Text)), h("div.runs.muted", about)];
}
