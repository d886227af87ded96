// What is wrong, and what is being done about it.

import { releaseBrake } from "../actions/nodes.js";
import { link } from "../address.js";
import { h } from "../dom.js";
import { fateRow } from "../fate.js";
import { poll } from "../feeds.js";
import {
  absent, badge, card, countdown, empty, heard, muted, named, needs, nodeBadges, nodeLink, problems, slotWords, table,
  tally, tone,
} from "../parts.js";
import { number, plural } from "../words.js";
import { JOB_COLUMNS } from "./jobs.js";
import { NODE_STATES } from "./nodes.js";
import { siteColumns } from "./sites.js";

const MEMBERS_PAUSE_MS = 2000;

export function overview() {
  const feed = poll("/v1/ui/fleet?stale");
  if (!feed.data) return absent(feed);
  const { Nodes, Sites, Jobs, Leader } = feed.data;
  const now = feed.now();
  const members = Nodes && poll("/v1/agent/members?stale", { pauseMs: MEMBERS_PAUSE_MS });
  const jobsCard = Jobs ? jobs(Jobs) : needs("jobs", "list-jobs");
  return [
    (Nodes || Jobs) && verdict(feed.data, members?.data?.Members ?? []),
    Nodes?.Brake && brake(Nodes.Brake, now),
    Nodes && problems(Nodes.DiskPressure.flatMap((node) => node.Health.Problems)),
    Jobs?.Troubled > 0 && jobsCard,
    Sites?.Count > 0 && sites(Sites, now),
    Nodes?.CutOff.length > 0 && cutOff(Nodes, now),
    !Jobs?.Troubled && jobsCard,
    Nodes ? h("div.columns", nodes(Nodes, now), servers(members, Leader)) : needs("sites, nodes and servers", "node:read"),
  ];
}

/** It is green only if there is nothing else to say. */
function verdict({ Nodes, Sites, Jobs, Leader }, members) {
  const part = (count, total, noun) => count > 0 && `${number(count)} of ${plural(total, noun)}`;
  const away = [
    part(Nodes?.CutOffCount, Nodes?.Count, "node"),
    part(members.filter((member) => member.Status !== "alive").length, members.length, "server"),
  ].filter(Boolean);
  const { problems: needy = 0, dark = 0 } = Sites?.States ?? {};
  const troubled = Jobs ? Jobs.Troubled - Jobs.Failed : 0;
  const findings = [
    Leader === "" && ["bad", "No leader in reach"],
    Jobs?.Failed > 0 && ["bad", `${plural(Jobs.Failed, "job")} failed`],
    needy > 0 && ["bad", `${plural(needy, "site")} ${needy === 1 ? "needs" : "need"} a person`],
    away.length > 0 && ["away", `${away.join(" and ")} cut off`],
    dark > 0 && ["away", `${part(dark, Sites.Count, "site")} dark`],
    troubled > 0 && ["away", `${plural(troubled, "job")} not healthy`],
    Nodes?.DiskPressureCount > 0 && ["away", `${plural(Nodes.DiskPressureCount, "node")} short of disk`],
  ].filter(Boolean);
  const calm = !Nodes ? "No job is in trouble" : !Nodes.Count ? "No node has joined yet" : Jobs ? "All is well" : "Every node is in touch";
  const [state, words] = findings.length ? [findings[0][0], findings.map(([, text]) => text).join(" · ")] : ["good", calm];
  const counts = Object.entries(Jobs?.Slots ?? {}).map(([slot, count]) => `${number(count)} ${slotWords(slot)}`);
  return h("div.verdict", { class: state }, h("h1", words), counts.length > 0 && h("p", `Copies: ${counts.join(" · ")}`));
}

function brake(held, now) {
  const until = held.Until > now ? ["for another ", countdown(held.Until, now)] : "and now lets them go a few at a time";
  const text = [`So many nodes fell silent together that the fault may be at the servers' end. The brake keeps the work of ${plural(held.Nodes, "node")} from being replaced, `, until, "."];
  return card("Outage brake", releaseBrake(held), h("p.body", text));
}

function sites({ Rows, Count, Troubled, States }, now) {
  const filter = (state, words) => States[state] > 0 && h("a", { href: link("sites", "", { state }) }, badge(state, `${number(States[state])} ${words}`));
  const filters = [filter("problems", "needing a person"), filter("dark", "dark"), filter("degraded", "degraded"), filter("ready", "ready")];
  return card(
    "Sites",
    h("div.actions", filters, named("#/sites", `All ${plural(Count, "site")}`)),
    Rows.length > 0 ? table(siteColumns(now), Rows) : empty("None is dark, and none needs a person."),
    Troubled > Rows.length && h("footer", named("#/sites", `and ${plural(Troubled - Rows.length, "more site")}`)),
  );
}

function cutOff({ CutOff, CutOffCount }, now) {
  const more = CutOffCount - CutOff.length;
  const entry = (node) => {
    const counts = `${plural(node.AllocCount, "allocation")}, ${number(node.ReplacedCount)} replaced`;
    const summary = muted(`last heard ${heard(node, now)}`, node.AllocCount > 0 && ` · ${counts}`);
    const unlisted = node.AllocCount > node.Allocs.length && nodeLink(node.ID, "See all");
    return h(
      "article.cut",
      { key: node.ID },
      h("header", h("h3", nodeLink(node.ID, node.Name)), nodeBadges(node), summary, unlisted),
      h(
        "ul.fates",
        node.Allocs.map((alloc) => fateRow(alloc, now)),
        node.HidesAllocs && h("li", muted("Seeing all that ran there takes ", h("code", "read-job"), ".")),
        node.AllocCount === 0 && !node.HidesAllocs && h("li", muted("No work there is on record.")),
      ),
    );
  };
  return card("Cut off", null, CutOff.map(entry), more > 0 && h("footer", named("#/nodes", `and ${plural(more, "more node")}`)));
}

function nodes({ Tiles, States }, now) {
  const tile = (node) => {
    const state = [node.State, node.Drain && node.State !== "draining" && "draining", node.LastContact > 0 && heard(node, now)];
    return h("a.tile", { href: link("node", node.ID), class: tone(node.State) }, h("bdi", node.Name), muted(state.filter(Boolean).join(" · ")));
  };
  const counts = tally(NODE_STATES.map((state) => [state, States[state]]));
  return card("Nodes", named("#/nodes", "All nodes"), h("div.body", counts, Tiles.length > 0 && h("div.tiles", Tiles.map(tile))));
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

function jobs({ Rows, Count }) {
  const none = empty("No job yet. ", named(link("submit"), "Run one"), ", here or with ", h("code", "moorage job run FILE"), ".");
  const more = named("#/jobs", Count > Rows.length ? `All ${number(Count)} jobs` : "All jobs");
  return card("Jobs", more, Count ? table(JOB_COLUMNS, Rows) : none);
}
