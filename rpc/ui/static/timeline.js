// Each slot as a group of lanes, one for each copy that has held it.

import { here, link } from "./address.js";
import { h } from "./dom.js";
import { fate } from "./fate.js";
import { allocState, badge, empty, muted, switcher } from "./parts.js";
import { SECOND, duration, moment, short } from "./words.js";

const RANGES = [["", "Fit"], ["all", "All"], ["86400", "1d"], ["3600", "1h"], ["300", "5m"]];
const TICKS_S = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
const MAX_TICKS = 6;
const SHORTEST_NS = 10 * SECOND;
const FITTED_NS = 120 * SECOND;
// A shorter span has no room for its name.
const NAMED_PERCENT = 14;
const SPANS = { running: "running", unknown: "out of reach", lost: "lost", stopping: "stopping" };
const MARKS = { returned: "node returned", kept: "kept", fenced: "lease expired", ended: "ended" };
const ORIGINS = {
  placed: "original",
  "replace-unknown": "replacement",
  "replace-lost": "replacement",
  refill: "replacement",
};

export const rangeSwitcher = () => switcher("range", RANGES);

export function timeline(slots, now) {
  if (!slots.length) return empty("No allocation to show.");
  const length = Math.max(SHORTEST_NS, chosenLength(slots.flatMap((slot) => slot.Copies), now));
  const scale = { now, length, percent: (time) => Math.max(0, 100 - (100 * (now - time)) / length) };
  return h("div.timeline", axis(scale), slots.map((slot) => lanes(slot, scale)), legend());
}

/** By default, enough to show the latest trouble: a short cut would be a hairline in a month of running. */
function chosenLength(copies, now) {
  const { range } = here().options;
  if (RANGES.some(([value]) => value === range) && range > 0) return range * SECOND;
  const spans = copies.flatMap((copy) => copy.Spans);
  const whole = 1.02 * (now - Math.min(...spans.map((each) => each.From)));
  const cuts = spans.filter((each) => ["unknown", "lost"].includes(each.State)).map((each) => each.From);
  return range === "all" || !cuts.length ? whole : Math.min(whole, Math.max(FITTED_NS, 3 * (now - Math.max(...cuts))));
}

function axis({ now, length, percent }) {
  const wanted = length / MAX_TICKS / SECOND;
  const step = SECOND * (TICKS_S.find((s) => s >= wanted) ?? Math.ceil(wanted / 86400) * 86400);
  const ticks = Array.from({ length: Math.floor(length / step) + 1 }, (_, index) =>
    h("span", { style: `left: ${percent(now - index * step)}%` }, index ? `−${duration(index * step)}` : "now"),
  );
  return h("div.lane.axis", { "aria-hidden": "true" }, h("div"), h("div.ticks", ticks), h("div"));
}

function lanes(slot, scale) {
  const hidden = slot.CopyCount - slot.Copies.length;
  return h(
    "div.slot",
    h("h3", h("bdi", slot.Name), hidden > 0 && muted(` and ${hidden} earlier`)),
    slot.Copies.map((copy) => lane(copy, scale)),
  );
}

function lane(copy, scale) {
  const origin = copy.Canary ? "canary" : (ORIGINS[copy.Origin] ?? copy.Origin);
  const inView = (time) => !time || time > scale.now - scale.length;
  return h(
    "a.lane",
    { key: copy.ID, href: link("allocation", copy.ID), "aria-current": here().id === copy.ID && "true" },
    h("div.who", h("bdi", copy.NodeName), muted(h("span.id", short(copy.ID)), ` ${origin}`)),
    h(
      "div.track",
      copy.Spans.filter((each) => inView(each.To)).map((each) => span(copy, each, scale)),
      copy.Marks.filter((each) => inView(each.Time)).map((each) => mark(each, scale)),
    ),
    h("div.outcome", badge(allocState(copy)), h("span", copy.PossiblyRunning && fate(copy, scale.now))),
  );
}

function span(copy, { State, From, To }, { now, percent }) {
  const state = State === "running" && !To && copy.Status === "pending" ? "pending" : State;
  const width = percent(To || now) - percent(From);
  const words = `${SPANS[state] ?? state} ${duration((To || now) - From)}`;
  const style = `left: ${percent(From)}%; width: ${width}%`;
  const title = `${words}, from ${moment(From)}`;
  return h("span.span", { class: state, style, title }, width > NAMED_PERCENT && h("span", words));
}

function mark({ Kind, Time, Text }, { percent }) {
  const title = `${moment(Time)} ${Text}`;
  return h("span.mark", { class: Kind, style: `left: ${percent(Time)}%`, title, role: "img", "aria-label": title });
}

function legend() {
  const keys = (shape, names) => Object.entries(names).map(([kind, name]) => h("span", h(`i.${shape}.${kind}`), name));
  return h("div.legend", { "aria-hidden": "true" }, keys("span", SPANS), keys("mark", MARKS));
}
