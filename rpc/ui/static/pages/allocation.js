// One allocation: its slot's timeline, its logs, its events, and why.

import { stopAlloc } from "../actions.js";
import { link } from "../address.js";
import { url } from "../api.js";
import { h } from "../dom.js";
import { explanation } from "../explanation.js";
import { cover, fate } from "../fate.js";
import { poll, tail } from "../feeds.js";
import { absent, allocState, badge, card, empty, facts, heading, journal, muted, named, nodeLink, switcher } from "../parts.js";
import { rangeSwitcher, timeline } from "../timeline.js";
import { short } from "../words.js";
import { leaseLeft } from "./local.js";

const TERMINAL_COLOURS = /\x1b\[[0-9;]*m/g;

export function allocation({ id, options }, agent) {
  const own = agent.data?.Node;
  const local = own && !own.Connected && own.Allocs?.find((alloc) => alloc.ID === id);
  const feed = local ? agent : poll(url`/v1/ui/allocation?stale&id=${id}`);
  if (!feed.data) return absent(feed);
  const [shown, now] = local ? [local, agent.now(own)] : [feed.data, feed.now()];
  const detail = shown.Status !== "collected" && poll(url`/v1/allocation/${id}?stale`);
  const ports = detail.data?.AllocatedResources.Shared.Ports ?? [];
  return [
    heading(`Allocation ${short(id)}`, shown.Name, badge(allocState(shown)), shown.Wanted && stopAlloc(shown)),
    facts([
      ["Job", [named(link("job", shown.JobID), shown.JobID), detail && muted(` version ${shown.JobVersion}`)]],
      ["Node", nodeLink(shown.NodeID, shown.NodeName)],
      ...ports.map((port) => [`Port ${port.Label}`, `${port.HostIP}:${port.Value}`]),
      local && ["Lease", leaseLeft(local, now)],
      fate(shown, now) && ["This copy", fate(shown, now)],
      cover(shown) && ["Its slot", cover(shown)],
    ]),
    !local && card("Timeline", rangeSwitcher(), timeline(shown.Slots, now)),
    detail.data && logs(detail.data, options, shown.Away),
    h("div.columns.even", !local && explanation(url`/v1/allocation/${id}`, now), detail && events(detail)),
  ];
}

function logs({ ID, Job, TaskGroup }, options, away) {
  const tasks = Job.TaskGroups.find((group) => group.Name === TaskGroup).Tasks.map((task) => task.Name);
  const feed = tail(url`/v1/client/fs/logs/${ID}?task=${options.task ?? tasks[0]}&type=${options.log ?? "stdout"}`);
  const choices = h(
    "div.actions",
    tasks.length > 1 && switcher("task", tasks.map((name) => [name, name])),
    switcher("log", [["stdout", "stdout"], ["stderr", "stderr"]]),
  );
  const gap = away ? empty("Its node is out of reach. The UI on that node's own port still has its logs.") : null;
  const text = feed.data?.replace(TERMINAL_COLOURS, "");
  return card(
    "Logs",
    choices,
    gap ?? ((feed.error || feed.data === null) && absent(feed)),
    text ? h("div.log", { tabindex: 0, role: "region", "aria-label": "Log" }, h("pre", text)) : null,
    text === "" && !gap && !feed.error && empty("Nothing written yet."),
  );
}

function events(detail) {
  if (!detail.data) return card("Events", null, absent(detail));
  const lines = Object.entries(detail.data.TaskStates ?? {})
    .flatMap(([task, state]) => state.Events.map((event) => ({ task, ...event })))
    .sort((a, b) => a.Time - b.Time);
  const describe = (event) => [h("p", h("b", event.Type), ` ${event.DisplayMessage}`), muted("task ", h("bdi", event.task))];
  return card("Events", muted("As its node reported them"), journal(lines, describe));
}
