// One allocation: its slot's timeline, its logs, its events, and why.

import { restartAlloc, rollBack, stopAlloc } from "../actions/jobs.js";
import { url } from "../api.js";
import { h } from "../dom.js";
import { explanation } from "../explanation.js";
import { cover, fate } from "../fate.js";
import { follow, poll } from "../feeds.js";
import { Log } from "../log.js";
import {
  absent, badge, card, empty, facts, heading, jobLink, journal, muted, nodeLink, notice, progress, prose, switcher,
} from "../parts.js";
import { rangeSwitcher, timeline } from "../timeline.js";
import { short } from "../words.js";
import { leaseLeft, ownActions } from "./local.js";

export function allocation({ id, options }, agent) {
  const own = agent.data?.Node;
  const nearby = own && !own.Connected ? [...(own.Allocs ?? []), ...(own.WholeSite?.Allocs ?? [])] : [];
  const local = nearby.find((alloc) => alloc.ID.startsWith(id));
  const feed = local ? agent : poll(url`/v1/ui/allocation?stale&id=${id}`);
  if (!feed.data) return absent(feed);
  const [shown, now] = local ? [local, agent.now(own)] : [feed.data, feed.now()];
  const detail = shown.State !== "collected" && poll(url`/v1/allocation/${shown.ID}?stale`);
  const ports = detail.data?.AllocatedResources.Shared.Ports ?? [];
  const isOwn = local && local.NodeID === own.ID;
  return [
    heading(`Allocation ${short(shown.ID)}`, shown.Name, badge(shown.State), local ? isOwn && ownActions(local, own) : actions(shown)),
    facts([
      ["Job", [jobLink(shown.JobID), shown.JobVersion !== null && muted(` version ${shown.JobVersion}`)]],
      ["Node", nodeLink(shown.NodeID, shown.NodeName)],
      ...ports.map((port) => [`Port ${port.Label}`, `${port.HostIP}:${port.Value}`]),
      isOwn && ["Lease", leaseLeft(local, now)],
      progress(shown) && [shown.Wanted ? "Progress" : "Cause", progress(shown)],
      fate(shown, now) && ["This copy", fate(shown, now)],
      cover(shown) && ["Its slot", cover(shown)],
    ]),
    !local && card("Timeline", rangeSwitcher(), timeline(shown, now)),
    detail.data && logs(detail.data, options, shown.Away),
    h("div.columns.even", !local && explanation(url`/v1/allocation/${shown.ID}/explain?`, now), detail && events(detail)),
  ];
}

function actions(shown) {
  const runs = !shown.Away && ["running", "unhealthy"].includes(shown.State);
  return [runs && restartAlloc(shown), !shown.Away && shown.CanRollBack && rollBack(shown), shown.Wanted && stopAlloc(shown)];
}

function logs({ ID, Job, TaskGroup }, options, away) {
  const tasks = Job.TaskGroups.find((group) => group.Name === TaskGroup).Tasks.map((task) => task.Name);
  const [task, stream] = [options.task ?? tasks[0], options.log ?? "stdout"];
  const address = url`/v1/client/fs/logs/${ID}?task=${task}&type=${stream}`;
  const log = follow(address, () => new Log(address));
  const choices = h(
    "div.actions",
    tasks.length > 1 && switcher("task", tasks.map((name) => [name, name])),
    switcher("log", [["stdout", "stdout"], ["stderr", "stderr"]]),
    h("button", { onclick: () => log.togglePause() }, log.isPaused ? "Resume" : "Pause"),
    h("button", { disabled: log.isLoading, onclick: () => log.download(`${short(ID)}.${task}.${stream}.log`) }, "Download"),
  );
  const gap = away ? empty("Its node is out of reach. The UI on that node's own port still has its logs.") : null;
  const more = h("button", { disabled: log.isLoading, onclick: () => log.loadEarlier() }, "Load earlier lines");
  return card(
    "Logs",
    choices,
    gap ?? ((log.error || (!log.data && !log.isPaused)) && absent(log)),
    log.problem && notice("bad", log.problem),
    log.hasEarlier && h("header", muted(log.limit || "Earlier lines are not shown."), !log.limit && more),
    h("div.log", { key: address, hidden: log.isEmpty, tabindex: 0, role: "region", "aria-label": "Log" }, log.element),
    log.isEmpty && log.data && !gap && !log.error && empty("Nothing written yet."),
    log.isPaused && h("footer", muted("Paused. New lines are not shown.")),
  );
}

function events(detail) {
  if (!detail.data) return card("Events", null, absent(detail));
  const lines = Object.entries(detail.data.TaskStates ?? {})
    .flatMap(([task, state]) => state.Events.map((event) => ({ task, ...event })))
    .sort((a, b) => a.Time - b.Time);
  const describe = (event) => [h("p", h("b", event.Type), " ", prose(event.DisplayMessage)), muted("task ", h("bdi", event.task))];
  return card("Events", muted("As its node reported them"), journal(lines, describe));
}
