// The node that served this page and its site, as that node sees them. This needs no server.

import { restartAlloc, rollBack, startAlloc, stopAlloc } from "../actions/jobs.js";
import { drain } from "../actions/nodes.js";
import { link } from "../address.js";
import { h } from "../dom.js";
import {
  absent, badge, card, countdown, empty, facts, heading, heard, muted, named, needs, progress, prose, siteLink, table,
} from "../parts.js";
import { plural } from "../words.js";
import { failover } from "./sites.js";

const slotLink = (alloc) => [named(link("allocation", alloc.ID), alloc.Name), " ", h("span.version", `v${alloc.JobVersion}`)];
const state = (alloc) => [badge(alloc.State), progress(alloc)];

export function local(_, agent) {
  if (!agent.data) return absent(agent);
  const own = agent.data.Node;
  if (!own) return empty("This agent is not a node.");
  const [now, site] = [agent.now(own), own.WholeSite];
  const columns = {
    Slot: slotLink,
    State: state,
    Lease: (alloc) => leaseLeft(alloc, now),
    Action: (alloc) => h("div.actions", ownActions(alloc, own)),
  };
  const badges = [badge(own.Connected ? "connected" : "cut off"), own.Drain && badge("draining")];
  const none = own.Allocs ? empty("Nothing runs here.") : needs("allocations", "read-job");
  return [
    heading("This node's own view", agent.data.Name, badges, own.ID && drain(own, { alone: !own.Connected })),
    site && verdict(site),
    own.ID
      ? facts([
          own.Site && ["Site", own.Connected ? siteLink(own.Site) : own.Site],
          ["Last contact with the servers", heard(own, now)],
          own.Server && ["Server", own.Server],
          own.Problem && ["Why it cannot connect", own.Problem],
        ])
      : needs("this node and its site", "node:read"),
    card("On this node", null, own.Allocs?.length ? table(columns, own.Allocs) : none),
    site && wholeSite(site, own),
  ];
}

export function ownActions(alloc, own) {
  if (alloc.Ending === "stopped-locally") return !own.Connected && !own.Drain && startAlloc(alloc);
  return [
    ["running", "unhealthy"].includes(alloc.State) && restartAlloc(alloc),
    alloc.CanRollBack && rollBack(alloc),
    alloc.Wanted && stopAlloc(alloc, { alone: !own.Connected, verb: "Stop" }),
  ];
}

function verdict({ Name, Problems, NodesInReach, NodesTotal }) {
  const words = Problems.length ? `${Name} needs a person` : `${Name} is working without the servers`;
  return h(
    "div.verdict",
    { class: Problems.length ? "bad" : "good" },
    h("h2", words),
    h("p", `${NodesInReach} of ${plural(NodesTotal, "machine")} in reach`),
    h("ul", Problems.map((problem) => h("li", prose(problem.Text)))),
  );
}

function wholeSite({ Nodes, Allocs, Failover }, own) {
  const elsewhere = Allocs.filter((alloc) => alloc.NodeID !== own.ID);
  const nodes = {
    Machine: (node) => [h("bdi", node.Name), node.ID === own.ID && muted(" (this one)")],
    Reach: (node) => (node.Moorage.InReach ? badge("alive", "in reach") : badge("down", "out of reach")),
    Address: (node) => node.Address,
  };
  const allocs = { Slot: slotLink, Machine: (alloc) => h("bdi", alloc.NodeName), State: state };
  return [
    elsewhere.length > 0 && card("On its siblings", null, table(allocs, elsewhere)),
    failover(Failover),
    card("Machines of the site", null, table(nodes, Nodes)),
  ];
}

export function leaseLeft(alloc, now) {
  if (!alloc.PossiblyRunning) return muted(alloc.Ending === "fenced" ? "Ran out" : "None");
  if (!alloc.FencedAt) return muted("None needed");
  return alloc.FencedAt > now ? ["Fenced in ", countdown(alloc.FencedAt, now), " unless renewed"] : "Ran out";
}
