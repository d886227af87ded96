// What is cut off, and what is being done about it.

import { link } from "../address.js";
import { h } from "../dom.js";
import { fateRow } from "../fate.js";
import { poll } from "../feeds.js";
import { absent, badge, card, empty, heard, muted, named, nodeLink, nodeState, table, tally, tone } from "../parts.js";
import { number, plural } from "../words.js";
import { JOB_COLUMNS, byTrouble } from "./jobs.js";
import { AWAY, countByState } from "./nodes.js";

const MAX_JOBS = 10;
const MAX_NAMED_TILES = 24;
const MAX_TILES = 2000;
const MEMBERS_PAUSE_MS = 2000;

export function overview() {
  const feed = poll("/v1/ui/fleet?stale");
  if (!feed.data) return absent(feed);
  const { Nodes, Jobs, CutOff, Leader } = feed.data;
  const now = feed.now();
  const members = Nodes && poll("/v1/agent/members?stale", { pauseMs: MEMBERS_PAUSE_MS });
  return [
    Nodes ? verdict(feed.data, members.data?.Members ?? []) : empty("Seeing nodes and servers takes a token that may read nodes."),
    CutOff?.length > 0 && cutOff(CutOff, Nodes, now),
    Nodes && h("div.columns", nodes(Nodes, now), servers(members, Leader)),
    Jobs ? jobs(Jobs) : empty("Seeing jobs takes a token that may list them."),
  ];
}

const countAway = (all) => all.filter((node) => AWAY.includes(nodeState(node))).length;

function verdict({ Nodes, Jobs, Leader }, members) {
  const part = (count, total, noun) => count > 0 && `${number(count)} of ${plural(total, noun)}`;
  const away = [
    part(countAway(Nodes), Nodes.length, "node"),
    part(members.filter((member) => member.Status !== "alive").length, members.length, "server"),
  ].filter(Boolean);
  const total = (state) => Jobs.reduce((sum, job) => sum + (job.Counts[state] ?? 0), 0);
  const detail = Jobs && [
    `${plural(total("running"), "allocation")} running`,
    total("unknown") && `${number(total("unknown"))} out of reach`,
    total("pending") && `${number(total("pending"))} starting`,
    total("queued") && `${number(total("queued"))} with nowhere to run`,
  ];
  let [state, words] = ["good", Nodes.length ? "Every node is in touch" : "No node has joined yet"];
  if (away.length) [state, words] = ["away", `${away.join(" and ")} cut off`];
  if (!Leader) [state, words] = ["bad", "No leader in reach"];
  return h("div.verdict", { class: state }, h("h1", words), h("p", detail?.filter(Boolean).join(" · ")));
}

function cutOff(shown, all, now) {
  const more = countAway(all) - shown.length;
  const entry = (node) => {
    const counts = `${plural(node.AllocCount, "allocation")}, ${number(node.ReplacedCount)} replaced`;
    const summary = muted(`last heard ${heard(node, now)}`, node.AllocCount > 0 && ` · ${counts}`);
    const unlisted = node.AllocCount > node.Allocs.length && nodeLink(node.ID, "See all");
    return h(
      "article.cut",
      { key: node.ID },
      h("header", h("h3", nodeLink(node.ID, node.Name)), badge(nodeState(node)), summary, unlisted),
      h(
        "ul.fates",
        node.Allocs.map((alloc) => fateRow(alloc, now)),
        node.AllocCount === 0 && h("li", muted("Nothing was running there.")),
      ),
    );
  };
  const rest = more > 0 && h("footer", named("#/nodes", `and ${plural(more, "more node")}`));
  return card("Cut off", null, shown.map(entry), rest);
}

function nodes(all, now) {
  const withNames = all.length <= MAX_NAMED_TILES;
  const tile = (node) => {
    const props = { href: link("node", node.ID), class: tone(nodeState(node)) };
    // A thousand tab stops would be a trap. The list of nodes has them all.
    if (!withNames) return h("a.dot", { ...props, title: `${node.Name}: ${nodeState(node)}`, tabindex: -1 });
    return h("a.tile", props, h("bdi", node.Name), muted(nodeState(node), node.LastContact > 0 && ` · ${heard(node, now)}`));
  };
  const tiles = h("div", { class: withNames ? "tiles" : "dots" }, all.slice(0, MAX_TILES).map(tile));
  return card("Nodes", named("#/nodes", "All nodes"), h("div.body", tally(countByState(all)), tiles));
}

function servers(feed, leader) {
  if (!feed.data) return card("Servers", null, absent(feed));
  const row = ({ Name, Status, Tags }) => {
    const state = Status !== "alive" ? "unreachable" : Tags.id === leader ? "leader" : "follower";
    return h("li", h("bdi", Name.slice(0, -Tags.region.length - 1)), badge(state));
  };
  const seenFrom = muted("as ", h("bdi", feed.data.ServerName), " sees them");
  return card("Servers", seenFrom, h("ul.servers", feed.data.Members.map(row)));
}

function jobs(all) {
  const shown = all.toSorted(byTrouble).slice(0, MAX_JOBS);
  const none = empty("No job yet. Start one with ", h("code", "moorage job run FILE"), ".");
  const more = named("#/jobs", all.length > MAX_JOBS ? `All ${number(all.length)} jobs` : "All jobs");
  return card("Jobs", more, all.length ? table(JOB_COLUMNS, shown) : none);
}
