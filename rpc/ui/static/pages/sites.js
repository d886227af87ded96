// The fleet of sites, and one site.

import { link } from "../address.js";
import { query } from "../api.js";
import { h } from "../dom.js";
import { poll } from "../feeds.js";
import {
  absent, badge, card, chooser, facts, heading, heard, jobLink, muted, needs, nodeBadges, nodeLink, pagedTable, problems,
  prose, searchBox, siteLink, stateSwitcher, table,
} from "../parts.js";
import { rangeSwitcher, timeline } from "../timeline.js";
import { duration, moment, number, plural, size } from "../words.js";
import { historyCard, sinceSwitcher } from "./history.js";

const STATES = { problems: "needing a person", dark: "dark", degraded: "degraded", ready: "ready", empty: "empty" };

export const siteColumns = (now) => ({
  Site: (each) => siteLink(each.Name),
  State: (each) => [badge(each.Status), each.DarkSince > 0 && h("div", muted(darkSince(each, now)))],
  Nodes: (each) => `${each.NodesReady} of ${each.NodesTotal}`,
  Runs: ({ Jobs, JobCount }) =>
    JobCount > 0 &&
    h("div.runs", Jobs.map((job) => h("span", jobLink(job.ID), " ", versionsIn(job))), JobCount > Jobs.length && muted(`and ${JobCount - Jobs.length} more`)),
  "Needs a person": ({ Problems, ProblemCount }) => [
    Problems.map((problem) => h("div", prose(problem.Text))),
    ProblemCount > Problems.length && muted(`and ${ProblemCount - Problems.length} more`),
  ],
});

const darkSince = ({ DarkSince }, now) => `since ${moment(DarkSince)}, for ${duration(now - DarkSince)}`;

function versionsIn({ Versions, LatestVersion }) {
  const one = (version) => {
    const isBehind = version !== LatestVersion;
    return h("span.version", { class: isBehind && "away" }, `v${version}`, isBehind && `, behind v${LatestVersion}`);
  };
  return h("span.badges", Versions.map(one));
}

export function sites({ options: { search, state, job, version, page } }) {
  const feed = poll(`/v1/ui/sites?stale&${query({ search, state, job, version, page })}`, { name: "sites" });
  if (!feed.data) return absent(feed);
  const { States, Jobs, Versions } = feed.data;
  const versions = Versions.map((each) => [String(each.Version), `v${each.Version} in ${plural(each.Sites, "site")}`]);
  const none = search || state || job ? "No site matches." : ["No node has a site yet. Set ", h("code", "client { site }"), " in its config."];
  return [
    heading(null, "Sites", null, [
      stateSwitcher(States, STATES),
      (job || Jobs.length > 0) && chooser("job", "Job", [["", "Any job"], ...Jobs.map((key) => [key, key])], { version: "" }),
      job && chooser("version", "Version", [["", "Any version"], ...versions]),
      searchBox("Site, node or meta"),
    ]),
    h("section.card", pagedTable(siteColumns(feed.now()), feed.data, none)),
  ];
}

export function site({ id, options: { search, since } }, agent) {
  const feed = poll(`/v1/ui/site?stale&${query({ id, search })}`, { name: `site ${id}` });
  if (!feed.data) return absent(feed);
  const [shown, now] = [feed.data, feed.now()];
  const nodes = {
    Node: (node) => nodeLink(node.ID, node.Name),
    State: nodeBadges,
    "Last contact": (node) => heard(node, now),
    Link: linkQuality,
    Traffic: ({ Link }) => Link && `${size(Link.BytesSent)} up, ${size(Link.BytesReceived)} down`,
  };
  const jobs = {
    Job: (job) => jobLink(job.ID),
    Version: versionsIn,
    Copies: (job) =>
      Object.entries({ running: job.Running, starting: job.Pending, "out of reach": job.Unknown, "on standby": job.Standbys })
        .flatMap(([words, count]) => (count ? `${number(count)} ${words}` : []))
        .join(", "),
  };
  return [
    heading("Site", id, [badge(shown.Status), shown.DarkSince > 0 && muted(darkSince(shown, now))], [
      h("a.button", { href: link("variables", "", { search: `sites/${id}/` }) }, "Variables"),
    ]),
    facts([["Time zone", shown.TimeZone], ...Object.entries(shown.Meta)]),
    problems(shown.Problems),
    card("Nodes", null, table(nodes, shown.Nodes)),
    shown.Jobs.length > 0 && card("Jobs", null, table(jobs, shown.Jobs)),
    failover(shown.Failover, shown.Status === "dark" && muted("As last heard. The site decides for itself while it is dark.")),
    card(
      "Timeline",
      h("div.actions", searchBox("Slot or node"), rangeSwitcher()),
      shown.HidesAllocs && needs("all of its allocations", "read-job"),
      (shown.SlotCount > 0 || !shown.HidesAllocs) && timeline(shown, now),
    ),
    historyCard({ site: id, since }, agent, sinceSwitcher()),
  ];
}

function linkQuality({ Link, RelayedBy, State }) {
  if (!Link) return muted("not known");
  const through = RelayedBy && State !== "disconnected" ? `, through ${RelayedBy}` : "";
  return `${Math.round(Link.RoundTrip / 1e6) || "under 1"} ms round trip, ${plural(Link.Reconnects, "reconnect")}${through}`;
}

export function failover(slots, caveat) {
  const names = (list) => (list.length ? h("bdi", list.join(", ")) : muted("none"));
  const columns = {
    Slot: (slot) => h("bdi", slot.Name),
    Holder: (slot) => names(slot.Holders),
    "Ready standbys": (slot) => names(slot.ReadyStandbys),
    Kind: (slot) => (slot.Fenced ? `fenced, token ${slot.FencingToken}` : "tolerant"),
    "Survives one more failure": (slot) => (slot.Protected ? badge("healthy", "yes") : [badge("degraded", "no"), ` ${slot.Unprotected}`]),
  };
  return slots.length > 0 && card("Failover", caveat, table(columns, slots));
}
