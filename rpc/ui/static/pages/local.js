// The node that served this page, as it sees itself. This needs no server.

import { drain } from "../actions.js";
import { h } from "../dom.js";
import {
  absent, allocLink, allocState, badge, card, countdown, empty, facts, heading, heard, muted, table,
} from "../parts.js";

export function local(_, agent) {
  if (!agent.data) return absent(agent);
  const own = agent.data.Node;
  if (!own) return empty("This agent is not a node.");
  const now = agent.now(own);
  const columns = {
    Allocation: (alloc) => allocLink(alloc.ID),
    Slot: (alloc) => h("bdi", alloc.Name),
    State: (alloc) => badge(allocState(alloc)),
    Lease: (alloc) => leaseLeft(alloc, now),
  };
  const badges = [badge(own.Connected ? "connected" : "cut off"), own.Drain && badge("draining")];
  const none = empty(own.Allocs ? "Nothing runs here." : "Seeing allocations takes a token that may read jobs.");
  return [
    heading("This node's own view", agent.data.Name, badges, own.ID && drain(own)),
    own.ID && facts([["Last contact", heard(own, now)], ["Server", own.Server], own.Problem && ["Problem", own.Problem]]),
    card("Allocations", null, own.Allocs?.length ? table(columns, own.Allocs) : none),
    own.Site && wholeSite(own.Site),
  ];
}

// As the siblings in reach tell it.
function wholeSite(site) {
  const text = (value) => h("bdi", String(value));
  const names = (list) => text(list.join(", ") || "None");
  const nodes = {
    Node: (node) => text(node.Name),
    Reach: (node) => (node.Moorage.InReach ? badge("alive", "in reach") : badge("unreachable", "out of reach")),
  };
  const allocs = {
    Slot: (alloc) => text(alloc.Name),
    Node: (alloc) => text(alloc.NodeName),
    Version: (alloc) => text(alloc.JobVersion),
    State: (alloc) => badge(allocState(alloc)),
  };
  const slots = {
    Slot: (slot) => text(slot.Name),
    Holder: (slot) => names(slot.Holders),
    "Ready standbys": (slot) => names(slot.ReadyStandbys),
    "Survives one more failure": (slot) => text(slot.Protected ? "Yes" : `No: ${slot.Unprotected}`),
  };
  const problems = { Problem: (problem) => text(problem.Text) };
  return [
    site.Problems.length > 0 && card("Needs a person", null, table(problems, site.Problems)),
    card(`Nodes of site ${site.Name}`, null, table(nodes, site.Nodes)),
    site.Allocs.length > 0 && card("Allocations in the site", null, table(allocs, site.Allocs)),
    site.Failover.length > 0 && card("Failover", null, table(slots, site.Failover)),
  ];
}

export function leaseLeft(alloc, now) {
  if (!alloc.PossiblyRunning) return muted(alloc.Ending === "fenced" ? "Ran out" : "None");
  if (!alloc.FencedAt) return muted("None: it runs on without the servers");
  return alloc.FencedAt > now ? ["Fenced in ", countdown(alloc.FencedAt, now), " unless renewed"] : "Ran out";
}
