// Each slot as a group of lanes, one for each copy that has held it.

import { here, link } from "./address.js";
import { h } from "./dom.js";
import { fate } from "./fate.js";
import { badge, empty, muted, progress, switcher } from "./parts.js";
import { SECOND, duration, inLocalTime, moment, number, short } from "./words.js";

const RANGES = [["", "Fit"], ["all", "All"], ["86400", "1d"], ["3600", "1h"], ["300", "5m"]];
const TICKS_S = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
const MAX_TICKS = 6;
const SHORTEST_NS = 10 * SECOND;
const FITTED_NS = 120 * SECOND;
// A shorter span has no room for its name.
const NAMED_PERCENT = 14;
const SPANS = {
  running: "running",
  pending: "starting",
  standby: "standby",
  timer: "timer",
  crashed: "crashed",
  unknown: "out of reach",
  lost: "lost",
  stopping: "stopping",
};
const MARKS = {
  returned: "node returned",
  kept: "kept",
  takeover: "took over",
  rollback: "rolled back",
  fenced: "lease expired",
  ended: "ended",
};

export const rangeSwitcher = () => switcher("range", RANGES);

export function timeline({ Slots: slots, SlotCount }, now) {
  if (!slots.length) return empty("No allocation to show.");
  const length = Math.max(SHORTEST_NS, chosenLength(slots.flatMap((slot) => slot.Copies), now));
  const scale = { now, length, percent: (time) => Math.max(0, 100 - (100 * (now - time)) / length) };
  const part = `${slots.length} of ${number(SlotCount)} slots, those in trouble first. Search for others.`;
  return [
    h("div.timeline", axis(scale), slots.map((slot) => lanes(slot, scale)), legend(slots.flatMap((slot) => slot.Copies))),
    SlotCount > slots.length && h("footer", muted(part)),
  ];
}

/** By default, enough to show the latest trouble: a short cut would be a hairline in a month of running. */
function chosenLength(copies, now) {
  const { range } = here().options;
  if (RANGES.some(([value]) => value === range) && range > 0) return range * SECOND;
  const spans = copies.flatMap((copy) => copy.Spans);
  const whole = 1.02 * (now - Math.min(now, ...spans.map((each) => each.From)));
  const cuts = spans.filter((each) => ["unknown", "lost", "crashed"].includes(each.State)).map((each) => each.From);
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
    h("h3", h("bdi", slot.Name), slot.Site && slot.Site !== here().id && [" in ", h("a", { href: link("site", slot.Site) }, slot.Site)], hidden > 0 && muted(` and ${hidden} earlier`)),
    slot.Copies.map((copy) => lane(copy, scale)),
  );
}

function lane(copy, scale) {
  const version = copy.JobVersion !== null && h("span.version", `v${copy.JobVersion}`);
  const inView = (time) => !time || time > scale.now - scale.length;
  return h(
    "a.lane",
    { key: copy.ID, href: link("allocation", copy.ID), "aria-current": here().id === copy.ID && "true" },
    h("div.who", h("span", h("bdi", copy.NodeName), " ", version), muted(h("span.id", short(copy.ID)), ` ${copy.Origin}`)),
    h(
      "div.track",
      copy.Spans.filter((each) => inView(each.To)).map((each) => span(each, scale)),
      copy.Marks.filter((each) => inView(each.Time)).map((each) => mark(each, scale)),
    ),
    h("div.outcome", badge(copy.State), h("span", copy.PossiblyRunning && fate(copy, scale.now)), progress(copy)),
  );
}

function span({ State: state, From, To }, { now, percent }) {
  const width = percent(To || now) - percent(From);
  const words = `${SPANS[state] ?? state} ${duration((To || now) - From)}`;
  const style = `left: ${percent(From)}%; width: ${width}%`;
  const title = `${words}, from ${moment(From)}`;
  return h("span.span", { class: state, style, title }, width > NAMED_PERCENT && h("span", words));
}

function mark({ Kind, Time, Text }, { percent }) {
  const title = `${moment(Time)} ${inLocalTime(Text)}`;
  return h("span.mark", { class: Kind, style: `left: ${percent(Time)}%`, title, role: "img", "aria-label": title });
}

function legend(copies) {
  const used = new Set(copies.flatMap((copy) => [...copy.Spans.map((each) => each.State), ...copy.Marks.map((each) => each.Kind)]));
  const keys = (shape, names) =>
    Object.entries(names).map(([kind, name]) => used.has(kind) && h("span", h(`i.${shape}.${kind}`), name));
  return h("div.legend", { "aria-hidden": "true" }, keys("span", SPANS), keys("mark", MARKS));
}
