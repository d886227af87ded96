// The list of nodes, and one node.

import { drain, forget } from "../actions/nodes.js";
import { link } from "../address.js";
import { query, url } from "../api.js";
import { h } from "../dom.js";
import { cover, fate } from "../fate.js";
import { poll } from "../feeds.js";
import {
  absent, allocLink, asLabels, badge, card, countdown, empty, facts, heading, heard, journal, meter, muted, named, needs,
  nodeBadges, nodeLink, notice, pagedTable, problems, progress, prose, searchBox, siteLink, stateSwitcher, table,
} from "../parts.js";
import { ago, duration, number, plural } from "../words.js";

export const NODE_STATES = ["missing", "down", "disconnected", "late", "draining", "ineligible", "ready"];

export function nodes({ options: { search, state, page } }) {
  const feed = poll(`/v1/ui/nodes?stale&${query({ search, state, page })}`, { name: "nodes" });
  if (!feed.data) return absent(feed);
  const now = feed.now();
  const columns = {
    Node: (each) => nodeLink(each.ID, each.Name),
    State: nodeBadges,
    "Last contact": (each) => heard(each, now),
    "Site or datacenter": (each) => (each.Site ? siteLink(each.Site) : each.Datacenter),
    "CPU allocated": (each) => share(each.CPU),
    "Memory allocated": (each) => share(each.MemoryMB),
  };
  return [
    heading(null, "Nodes", null, [stateSwitcher(feed.data.States, asLabels(NODE_STATES)), searchBox("Search nodes")]),
    h("section.card", pagedTable(columns, feed.data, search || state ? "No node matches." : "No node has joined yet.")),
  ];
}

export function node({ id }) {
  const feed = poll(url`/v1/ui/node?stale&id=${id}`);
  if (!feed.data) return absent(feed);
  const [shown, now] = [feed.data, feed.now()];
  const history = h("a.button", { href: link("history", "", { node: shown.Name }) }, "History");
  if (shown.State === "missing") {
    return [
      heading("Node", shown.Name, nodeBadges(shown), [history, forget(shown)]),
      notice("bad", `It was judged silent ${heard(shown, now)}, and has not returned. The servers have since collected its record.`),
      allocations(shown, now),
    ];
  }
  return [
    heading("Node", shown.Name, nodeBadges(shown), [history, drain(shown)]),
    facts([
      ["Last contact", heard(shown, now)],
      shown.Site && ["Site", siteLink(shown.Site)],
      ["Datacenter", shown.Datacenter],
      shown.Address && ["Address", shown.Address],
      ["CPU allocated", `${shown.CPU.map(number).join(" of ")} MHz`],
      ["Memory allocated", `${shown.MemoryMB.map(number).join(" of ")} MiB`],
      shown.FenceTimeout && ["Fences every task after", duration(shown.FenceTimeout)],
    ]),
    shown.Draining && drainProgress(shown, now),
    problems(shown.Health.Problems),
    allocations(shown, now),
    card("Events", null, journal(shown.Events, (event) => prose(event.Text))),
  ];
}

function allocations({ Allocs, AllocCount, HidesAllocs }, now) {
  const columns = {
    Allocation: (alloc) => allocLink(alloc.ID),
    Slot: (alloc) => [named(link("job", alloc.JobID), alloc.Name), " ", alloc.JobVersion !== null && h("span.version", `v${alloc.JobVersion}`)],
    State: (alloc) => badge(alloc.State),
    Placed: (alloc) => ago(alloc.CreateTime, now),
    Outlook: (alloc) => [progress(alloc), fate(alloc, now), cover(alloc)].map((part) => part && h("div", part)),
  };
  return card(
    "Allocations",
    AllocCount > Allocs.length && muted(`${Allocs.length} of ${number(AllocCount)}`),
    HidesAllocs && needs(Allocs.length ? "the rest of them" : "its allocations", "read-job"),
    Allocs.length ? table(columns, Allocs) : !HidesAllocs && empty("None is on record."),
  );
}

function drainProgress({ State, Draining: { Gone, Left, ForceAt } }, now) {
  return card(
    "Drain",
    ForceAt > now ? h("span", "Whatever is left is stopped in ", countdown(ForceAt, now)) : muted(ForceAt ? "Past its deadline" : "No deadline"),
    h(
      "div.body.form",
      meter(Gone, Gone + Left),
      h("p", `${plural(Gone, "allocation")} gone, ${number(Left)} left.`, State !== "draining" && " The node is out of reach, and hears of the drain when it returns."),
    ),
  );
}

function share(amounts) {
  if (!amounts) return null;
  const [used, total] = amounts;
  return h("div.share", meter(used, total), muted(`${total ? Math.round((100 * used) / total) : 0}%`));
}
