// What the servers decided, and what they wait for.

import { h } from "./dom.js";
import { poll } from "./feeds.js";
import { absent, allocLink, badge, card, countdown, journal, muted, prose } from "./parts.js";

const MAX_DECISIONS = 30;
const MAX_WAITS = 10;
// To answer, a server plans the whole job.
const MANY_SLOTS = 200;
const SLOW_PAUSE_MS = 5000;

/** A wait can end with no new decision, so no blocking query would wake for it. */
export function explanation(path, now, slotCount = 1) {
  const feed = poll(`${path}&stale&limit=${MAX_DECISIONS}`, { pauseMs: slotCount > MANY_SLOTS ? SLOW_PAUSE_MS : undefined });
  if (!feed.data) return card("Why", null, absent(feed));
  const { Decisions, Waits, WaitCount, Summary } = feed.data;
  const more = WaitCount - MAX_WAITS;
  const waits = Waits.slice(0, MAX_WAITS).map((each) => wait(each, now));
  return card(
    "Why",
    muted("The latest decisions, newest first"),
    Summary.length > 0 && h("div.body", Summary.map((line) => h("p", prose(line)))),
    waits.length > 0 && h("ul.waits", waits, more > 0 && h("li", muted(`and ${more} more`))),
    (Decisions.length > 0 || !waits.length) && journal(Decisions, decision),
  );
}

function wait({ Name, Site, Text, Until }, now) {
  const left = Until > now && [" (", countdown(Until, now), " left)"];
  return h("li", badge("waiting"), h("div", h("b", h("bdi", Name), Site && ` in ${Site}`), ": ", prose(Text), left));
}

function decision({ AllocID, Name, NodeName, Text }) {
  return [h("p", prose(Text)), muted(allocLink(AllocID), " · ", h("bdi", Name), " on ", h("bdi", NodeName))];
}
