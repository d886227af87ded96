// What the servers decided, and what they wait for.

import { h } from "./dom.js";
import { poll } from "./feeds.js";
import { absent, allocLink, badge, card, countdown, journal, muted } from "./parts.js";

const MAX_DECISIONS = 50;
const MAX_WAITS = 10;

export function explanation(path, now) {
  const feed = poll(`${path}/explain?stale`, { blocking: true });
  if (!feed.data) return card("Why", null, absent(feed));
  const { Decisions, Waits } = feed.data;
  const more = Waits.length - MAX_WAITS;
  const waits = Waits.slice(0, MAX_WAITS).map((each) => wait(each, now));
  return card(
    "Why",
    muted("The latest decisions, newest first"),
    waits.length > 0 && h("ul.waits", waits, more > 0 && h("li", muted(`and ${more} more`))),
    (Decisions.length > 0 || !waits.length) && journal(Decisions.slice(-MAX_DECISIONS), decision),
  );
}

function wait({ Name, Text, Until }, now) {
  const left = Until > now && [" (", countdown(Until, now), " left)"];
  return h("li", badge("waiting"), h("div", h("b", h("bdi", Name)), ": ", prose(Text), left));
}

const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

function decision({ AllocID, Name, NodeName, Text }) {
  return [h("p", prose(Text)), muted(allocLink(AllocID), " · ", h("bdi", Name), " on ", h("bdi", NodeName))];
}
