// What is being done about an allocation that is out of reach or has ended, in words and countdowns.

import { link } from "./address.js";
import { h } from "./dom.js";
import { allocLink, badge, countdown, muted, named, nodeLink } from "./parts.js";

/** What becomes of this copy. */
export function fate(alloc, now) {
  if (!alloc.Away) return null;
  if (!alloc.PossiblyRunning) return alloc.State === "lost" && "Its lease has run out, so it is dead";
  if (alloc.FencedAt > now) return ["Fenced in ", countdown(alloc.FencedAt, now)];
  if (alloc.FreeAt > now) return ["Being fenced; its slot is free in ", countdown(alloc.FreeAt, now)];
  if (alloc.FreeAt) return "The leader is waiting out its lease";
  if (alloc.State === "lost") return "Given up, but may still run there";
  if (!alloc.Wanted) return "Told to stop, but may still run there";
  if (alloc.LostAt) return ["Waited for; lost in ", countdown(alloc.LostAt, now)];
  if (alloc.InDarkSite) return "Kept while its site is dark";
  return alloc.State === "unknown" ? "Waited for, with no time limit" : "Left alone while the node is only late";
}

/** What becomes of its slot. */
export function cover(alloc) {
  const next = alloc.Successor;
  if (next) {
    const isLive = alloc.Wanted && alloc.State !== "unknown";
    const verb = isLive ? "Moving to " : alloc.State === "moved" ? "Moved to " : "Replaced by ";
    return [verb, allocLink(next.ID), " on ", nodeLink(next.NodeID, next.NodeName), " ", badge(next.State)];
  }
  if (alloc.Replaced) return alloc.Replaced;
  if (!alloc.IsVacant && !(alloc.Away && ["unknown", "lost"].includes(alloc.State))) return null;
  if (alloc.Away && alloc.Pinned) return muted("Not replaced: each node has its own copy");
  if (alloc.Away && alloc.FailsOver) return muted("Its site decides whether a standby takes over");
  if (alloc.FreeAt) return muted("No replacement until it is dead");
  if (alloc.Held) return muted("Not replaced: replace = false");
  return alloc.InDarkSite ? null : ["No replacement: ", named(link("job", alloc.JobID), "see why")];
}

export function fateRow(alloc, now) {
  const name = h("div", named(link("allocation", alloc.ID), alloc.Name), " ", badge(alloc.State));
  return h("li", { key: alloc.ID }, name, h("div", fate(alloc, now)), h("div", cover(alloc)));
}
