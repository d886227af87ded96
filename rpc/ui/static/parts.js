// Small pieces that several pages use.

import { here, link, setOptions, withOptions } from "./address.js";
import { keyFor, partsOf } from "./api.js";
import { h } from "./dom.js";
import { SECOND, ago, duration, inLocalTime, moment, number, short } from "./words.js";

const TONES = {
  good: ["ready", "running", "alive", "successful", "connected", "healthy", "passed", "stable"],
  away: [
    ...["disconnected", "unknown", "late", "cut off", "paused", "waiting", "dark", "degraded", "unreachable"],
    ...["unhealthy", "unplaced", "held", "silent", "blocked", "awaits-promotion", "behind"],
  ],
  bad: ["down", "lost", "failed", "missing", "crashed", "problems", "vanished"],
  busy: ["pending", "starting", "draining", "stopping", "leader", "deploying", "baking", "updating"],
  fence: ["fenced"],
};
// In the words of the servers' summaries.
const SLOT_WORDS = { Dark: "in dark sites", Unreachable: "out of reach", Unplaced: "with nowhere to run", Stopped: "stopped on the spot" };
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

export const siteLink = (name) => named(link("site", name), name);
export const slotWords = (state) => SLOT_WORDS[state] ?? state.toLowerCase();
export const notice = (state, ...children) => h("p.notice", { class: state }, ...children);
export const needs = (what, right) => empty(`Seeing ${what} takes a token with `, h("code", right), ".");

/** One of the servers' sentences, with its commands set apart. */
export const prose = (text) => inLocalTime(text).split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export function jobName(key) {
  const { namespace, name } = partsOf(key);
  return [namespace !== "default" && h("span.scope", h("bdi", namespace)), h("bdi", name)];
}

export const jobLink = (key) => h("a", { href: link("job", key) }, jobName(key));

/** Being cut off hides neither a drain nor a full disk. */
export function nodeBadges(node) {
  const intent = node.Drain ? "draining" : !node.Eligible && "ineligible";
  const troubled = node.Health?.Problems.length > 0 && badge("problems", "needs a person");
  return h("span.badges", badge(node.State), intent && intent !== node.State && badge(intent), troubled);
}

export function meter(done, total) {
  return h("div.meter", { "aria-hidden": "true" }, h("span.busy", { style: `width: ${total ? (100 * done) / total : 0}%` }));
}

/** What an allocation is doing on its way to a start, or what ended it. */
export function progress({ Progress, Download, State }) {
  if (!Progress || (["standby", "timer"].includes(State) && !Download && !Progress.includes("getting"))) return null;
  return h("div.progress", Download?.[1] > 0 && meter(...Download), muted(Progress));
}

/** The slots of a job, drawn in proportion and then spelt out. */
export function copies({ Slots, Summary }) {
  const part = ([state, count]) => h("span", { class: tone(state.toLowerCase()), style: `flex-grow: ${count}` });
  return Summary && h("div.tally", h("div.meter", { "aria-hidden": "true" }, Object.entries(Slots).map(part)), h("span", Summary));
}

export function problems(list) {
  const item = ({ Text, NodeID, JobID, Namespace }) =>
    h(
      "li",
      h("span", prose(Text)),
      h("span.actions", JobID && named(link("job", keyFor(Namespace, JobID)), "Job"), NodeID && nodeLink(NodeID, "Node")),
    );
  return list.length > 0 && card("Needs a person", null, h("ul.problems", list.map(item)));
}

export function heading(kind, name, badges, actions) {
  const title = h("div", kind && h("p.kind", kind), h("div.title", h("h1", typeof name === "string" ? h("bdi", name) : name), badges));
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
    h("tbody", rows.map((row) => h("tr", { key: row.ID ?? row.Name ?? row.Path }, cells(row)))),
  );
}

/** One page of a list that the server has cut up. */
export function pagedTable(columns, { Rows, Page, Pages, Count }, none) {
  const step = (to, label) => to >= 1 && to <= Pages && h("a.button", { href: withOptions({ page: to }) }, label);
  const place = muted(`Page ${Page} of ${number(Pages)}, ${number(Count)} in all`);
  return [
    Rows.length ? table(columns, Rows) : empty(none),
    Pages > 1 && h("footer", place, step(Page - 1, "Previous"), step(Page + 1, "Next")),
  ];
}

export function searchBox(label) {
  const oninput = (event) => setOptions({ search: event.target.value, page: "" });
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: here().options.search, oninput });
}

/** A list that sets one option of the address. `choices` are [value, label]. `resets` names options that depend on it. */
export function chooser(option, label, choices, resets = {}) {
  const current = here().options[option] ?? "";
  const all = choices.some(([value]) => value === current) ? choices : [...choices, [current, current]];
  const onchange = (event) => setOptions({ [option]: event.target.value, page: "", ...resets });
  const choice = ([value, text]) => h("option", { key: value, value, selected: value === current }, text);
  return h("select", { "aria-label": label, onchange }, all.map(choice));
}

/** A switcher for the states that a list's rows are in. `labels` has every state, in order. */
export function stateSwitcher(counts, labels) {
  const present = Object.entries(labels).filter(([state]) => counts[state] || state === here().options.state);
  return switcher("state", [["", "All"], ...present.map(([state, label]) => [state, `${number(counts[state] ?? 0)} ${label}`])]);
}

export const asLabels = (states) => Object.fromEntries(states.map((state) => [state, state]));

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
  return h("p.empty", { role: "alert" }, feed.error.message, feed.error.status === 403 && ". Press Token to give another.");
}
