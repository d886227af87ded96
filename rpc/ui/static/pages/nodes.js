// The list of nodes, and one node.

import { drain } from "../actions.js";
import { link } from "../address.js";
import { url } from "../api.js";
import { h } from "../dom.js";
import { cover, fate } from "../fate.js";
import { poll } from "../feeds.js";
import {
  absent, allocLink, allocState, badge, card, empty, facts, heading, heard, journal, matchesSearch, muted, named,
  nodeLink, nodeState, pagedTable, searchBox, switcher, table,
} from "../parts.js";
import { ago, duration, number } from "../words.js";

export const AWAY = ["late", "disconnected", "down"];
const STATES = [...AWAY, "draining", "ineligible", "ready"];
const byName = new Intl.Collator([], { numeric: true }).compare;

export const countByState = (all) => STATES.map((state) => [state, all.filter((n) => nodeState(n) === state).length]);

export function nodes({ options }) {
  const feed = poll("/v1/ui/fleet?stale");
  if (!feed.data) return absent(feed);
  if (!feed.data.Nodes) return empty("Seeing nodes takes a token that may read them.");
  const [all, now] = [feed.data.Nodes, feed.now()];
  const rows = all
    .filter((each) => (options.state ?? nodeState(each)) === nodeState(each))
    .filter((each) => matchesSearch(each.Name, each.ID, each.Datacenter))
    .sort((a, b) => STATES.indexOf(nodeState(a)) - STATES.indexOf(nodeState(b)) || byName(a.Name, b.Name));
  const choices = countByState(all)
    .filter(([state, count]) => count || state === options.state)
    .map(([state, count]) => [state, `${number(count)} ${state}`]);
  const columns = {
    Node: (each) => nodeLink(each.ID, each.Name),
    State: (each) => badge(nodeState(each)),
    "Last contact": (each) => heard(each, now),
    Datacenter: (each) => each.Datacenter,
    "CPU allocated": (each) => share(each.CPU),
    "Memory allocated": (each) => share(each.MemoryMB),
  };
  return [
    heading(null, "Nodes", null, [switcher("state", [["", "All"], ...choices]), searchBox("Search nodes")]),
    h("section.card", rows.length ? pagedTable(columns, rows) : empty("No node matches.")),
  ];
}

export function node({ id }) {
  const feed = poll(url`/v1/ui/node?stale&id=${id}`);
  if (!feed.data) return absent(feed);
  const [shown, now] = [feed.data, feed.now()];
  const columns = {
    Allocation: (alloc) => allocLink(alloc.ID),
    Slot: (alloc) => named(link("job", alloc.JobID), alloc.Name),
    State: (alloc) => badge(allocState(alloc)),
    Placed: (alloc) => ago(alloc.CreateTime, now),
    Outlook: (alloc) => [h("div", fate(alloc, now)), h("div", cover(alloc))],
  };
  const part = shown.AllocCount > shown.Allocs.length && muted(`${shown.Allocs.length} of ${number(shown.AllocCount)}`);
  return [
    heading("Node", shown.Name, badge(nodeState(shown)), drain(shown)),
    facts([
      ["Last contact", heard(shown, now)],
      ["Datacenter", shown.Datacenter],
      shown.Address && ["Address", shown.Address],
      ["CPU allocated", `${shown.CPU.map(number).join(" of ")} MHz`],
      ["Memory allocated", `${shown.MemoryMB.map(number).join(" of ")} MiB`],
      shown.FenceTimeout && ["Fences every task after", duration(shown.FenceTimeout)],
    ]),
    card("Allocations", part, shown.Allocs.length ? table(columns, shown.Allocs) : empty("None to show.")),
    card("Events", null, journal(shown.Events, (event) => event.Text)),
  ];
}

function share([used, total]) {
  const percent = total ? Math.round((100 * used) / total) : 0;
  return h("div.share", h("div.meter", h("span.busy", { style: `width: ${percent}%` })), muted(`${percent}%`));
}
