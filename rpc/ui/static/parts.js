// Small pieces that several pages use.

import { here, link, setOptions, withOptions } from "./address.js";
import { h } from "./dom.js";
import { SECOND, ago, duration, moment, number, short } from "./words.js";

const PAGE_ROWS = 100;
const TONES = {
  good: ["ready", "running", "alive", "successful", "connected"],
  away: ["disconnected", "unknown", "late", "cut off", "paused", "waiting"],
  bad: ["down", "lost", "failed", "unreachable"],
  busy: ["pending", "queued", "draining", "stopping", "leader", "canary", "deploying"],
  fence: ["fenced"],
};
const TONE_BY_STATE = new Map(Object.entries(TONES).flatMap(([tone, states]) => states.map((s) => [s, tone])));

export const tone = (state) => TONE_BY_STATE.get(state) ?? "quiet";
export const badge = (state, label = state) => h("span.badge", { class: tone(state) }, label);
export const muted = (...children) => h("span.muted", ...children);
export const empty = (...children) => h("p.empty", ...children);
// <bdi> keeps a name's right-to-left marks from reordering the text around it.
export const named = (href, name) => h("a", { href }, h("bdi", name));
export const nodeLink = (id, name) => named(link("node", id), name);
export const allocLink = (id) => h("a.id", { href: link("allocation", id) }, short(id));
export const countdown = (at, now) =>
  h("strong.countdown", { title: moment(at) }, duration(at - now + SECOND / 2));
export const heard = (node, now) => (node.LastContact ? ago(node.LastContact, now) : "not known");

export function nodeState(node) {
  if (node.Status !== "ready") return node.Status;
  if (node.Late) return "late";
  if (node.Drain) return "draining";
  return node.Eligible ? "ready" : "ineligible";
}

export function allocState(alloc) {
  if (alloc.Ending === "fenced") return "fenced";
  if (alloc.Ending?.startsWith("stopped") && alloc.Status === "complete") return "stopped";
  return !alloc.Wanted && ["pending", "standby", "timer", "running"].includes(alloc.Status) ? "stopping" : alloc.Status;
}

export function heading(kind, name, badges, actions) {
  const title = h("div", kind && h("p.kind", kind), h("div.title", h("h1", h("bdi", name)), badges));
  return h("div.heading", title, h("div.actions", actions));
}

export function card(title, extra, ...children) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), extra), ...children);
}

export function facts(pairs) {
  return h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

/** `columns` maps each heading to a function of a row. At phone width the rows become cards. */
export function table(columns, rows) {
  const cells = (row) => Object.entries(columns).map(([name, cell]) => h("td", { "data-label": name }, cell(row)));
  return h(
    "table",
    h("thead", h("tr", Object.keys(columns).map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", rows.map((row) => h("tr", { key: row.ID ?? row.Name }, cells(row)))),
  );
}

export function pagedTable(columns, rows) {
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.min(pages, Math.max(1, Math.trunc(here().options.page) || 1));
  const step = (to, label) => to >= 1 && to <= pages && h("a.button", { href: withOptions({ page: to }) }, label);
  return [
    table(columns, rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS)),
    pages > 1 && h("footer", muted(`Page ${page} of ${pages}`), step(page - 1, "Previous"), step(page + 1, "Next")),
  ];
}

export function searchBox(label) {
  const oninput = (event) => setOptions({ search: event.target.value, page: "" });
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: here().options.search, oninput });
}

export function matchesSearch(...texts) {
  return texts.join(" ").toLowerCase().includes((here().options.search ?? "").toLowerCase());
}

/** Buttons that set one option of the address. `choices` are [value, label], the default first. */
export function switcher(option, choices) {
  const current = here().options[option] ?? choices[0][0];
  const choice = ([value, label]) => {
    const onclick = () => setOptions({ [option]: value, page: "" });
    return h("button", { "aria-pressed": String(value === current), onclick }, label);
  };
  return h("div.switcher", { role: "group", "aria-label": option }, choices.map(choice));
}

/** `counts` are [state, count], drawn in proportion and then spelt out. */
export function tally(counts) {
  const present = counts.filter(([, count]) => count);
  const part = ([state, count]) => h("span", { class: tone(state), style: `flex-grow: ${count}` });
  const words = present.map(([state, count]) => `${number(count)} ${state}`).join(" · ");
  return h("div.tally", h("div.meter", { "aria-hidden": "true" }, present.map(part)), muted(words || "none"));
}

/** `lines` are oldest first, and are shown newest first. */
export function journal(lines, describe) {
  const item = (line) => h("li", h("time", moment(line.Time)), h("div", describe(line)));
  return lines.length ? h("ol.journal", lines.toReversed().map(item)) : empty("Nothing yet.");
}

/** What stands in for a feed that has no data. */
export function absent(feed) {
  if (!feed.error) return empty("Loading…");
  const denied = feed.error.status === 403;
  return h("p.empty", { role: "alert" }, feed.error.message, denied && ". Give a token that allows it.");
}
