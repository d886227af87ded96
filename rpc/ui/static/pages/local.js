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
  ];
}

export function leaseLeft(alloc, now) {
  if (!alloc.PossiblyRunning) return muted(alloc.Ending === "fenced" ? "Ran out" : "None");
  if (!alloc.FencedAt) return muted("None: it runs on without the servers");
  return alloc.FencedAt > now ? ["Fenced in ", countdown(alloc.FencedAt, now), " unless renewed"] : "Ran out";
}
