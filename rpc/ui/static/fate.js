// What is being done about an allocation whose node is out of reach, in words and countdowns.

import { link } from "./address.js";
import { h } from "./dom.js";
import { allocLink, allocState, badge, countdown, muted, named, nodeLink } from "./parts.js";

/** What becomes of this copy. */
export function fate(alloc, now) {
  if (!alloc.Away) return null;
  if (!alloc.PossiblyRunning) return alloc.Status === "lost" && "Its lease has run out, so it is dead";
  if (alloc.FencedAt > now) return ["Fenced in ", countdown(alloc.FencedAt, now)];
  if (alloc.FreeAt > now) return ["Being fenced; its slot is free in ", countdown(alloc.FreeAt, now)];
  if (alloc.FreeAt) return "The leader is waiting out its lease";
  if (alloc.Status === "lost") return "Given up, but may still run there";
  if (!alloc.Wanted) return "Told to stop, but may still run there";
  if (alloc.LostAt) return ["Waited for; lost in ", countdown(alloc.LostAt, now)];
  return alloc.Status === "unknown" ? "Waited for, with no time limit" : "Left alone while the node is only late";
}

/** What becomes of its slot. */
export function cover(alloc) {
  const next = alloc.Successor;
  if (!alloc.Away) return null;
  if (next) {
    const where = nodeLink(next.NodeID, next.NodeName);
    return ["Replaced by ", allocLink(next.ID), " on ", where, " ", badge(allocState(next))];
  }
  if (alloc.Pinned) return muted("Not replaced: each node has its own copy");
  if (alloc.FreeAt) return muted("No replacement until it is dead");
  if (alloc.Held) return muted("Not replaced: replace = false");
  if (!["unknown", "lost"].includes(alloc.Status)) return null;
  return ["No replacement: ", named(link("job", alloc.JobID), "see why")];
}

export function fateRow(alloc, now) {
  const name = h("div", named(link("allocation", alloc.ID), alloc.Name), " ", badge(allocState(alloc)));
  return h("li", { key: alloc.ID }, name, h("div", fate(alloc, now)), h("div", cover(alloc)));
}
