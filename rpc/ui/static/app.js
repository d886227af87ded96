// The frame around every page: navigation, the state of this page's own link, and the keyboard.

import { askForToken } from "./actions/token.js";
import { here, link } from "./address.js";
import { token } from "./api.js";
import { toasts } from "./dialogs.js";
import { h, render } from "./dom.js";
import { following, onChange, outage, poll } from "./feeds.js";
import { allocation } from "./pages/allocation.js";
import { history } from "./pages/history.js";
import { job, jobs } from "./pages/jobs.js";
import { local } from "./pages/local.js";
import { node, nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { rollout } from "./pages/rollout.js";
import { site, sites } from "./pages/sites.js";
import { submit } from "./pages/submit.js";
import { variable, variables } from "./pages/variables.js";
import { empty } from "./parts.js";
import { duration } from "./words.js";

const PAGES = new Map(
  Object.entries({
    ...{ "": overview, sites, site, nodes, node, jobs, job, rollout, submit, allocation },
    ...{ variables, variable, history, local },
  }),
);
const TABS = [
  { label: "Overview", key: "o", pages: [""] },
  { label: "Sites", key: "s", pages: ["sites", "site"] },
  { label: "Nodes", key: "n", pages: ["nodes", "node"] },
  { label: "Jobs", key: "j", pages: ["jobs", "job", "rollout", "submit", "allocation"] },
  { label: "Variables", key: "v", pages: ["variables", "variable"] },
  { label: "History", key: "h", pages: ["history"] },
  { label: "This node", key: "t", pages: ["local"], onNodes: true },
];
const TICK_MS = 1000;

const root = document.getElementById("app");
let scheduled = false;
let shownPlace = null;
let previousKey = "";

function draw() {
  scheduled = false;
  const address = here();
  const place = link(address.page, address.id);
  following(() => {
    const agent = poll("/v1/ui/agent");
    const shown = page(address, agent);
    const [trouble, stale] = [linkTrouble(agent), outage() && "stale"];
    const content = h("main", { key: place, tabindex: -1, class: stale }, shown);
    const banner = trouble && h("p.banner", { class: trouble.tone }, trouble.text);
    render(root, [bar(address, agent, trouble), h("div", { role: "status" }, banner), content, toasts()]);
  });
  document.title = [root.querySelector("h1")?.textContent, "moorage"].filter(Boolean).join(" · ");
  if (shownPlace && place !== shownPlace) {
    root.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPlace = place;
}

function schedule() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

function page(address, agent) {
  // Until the agent has said what it is, there is no knowing whom to ask.
  if (!agent.data && !agent.error) return empty("Loading…");
  const own = agent.data?.Node;
  if (own && !own.Connected && isAbout(own, address)) return local(address, agent);
  return PAGES.get(address.page)?.(address, agent) ?? empty("There is no such page.");
}

/** Whether a cut-off node's own view is the best answer to the address. */
function isAbout(own, { page, id }) {
  const nodes = [own, ...(own.WholeSite?.Nodes ?? [])];
  if (page === "node") return nodes.some((each) => each.Name === id || each.ID?.startsWith(id));
  return page === "site" ? id === own.Site : ["", "sites", "nodes"].includes(page);
}

function linkTrouble({ data, error }) {
  if (error?.status === 403) return { label: "no access", tone: "away", text: error.message };
  if (error?.status) return { label: "no answer", tone: "bad", text: error.message };
  if (error) {
    const text = "This page has lost its link to the agent, and keeps trying. What you see is out of date.";
    return { label: "offline", tone: "bad", text };
  }
  if (data?.Node && !data.Node.Connected) {
    const text = "This node is cut off from the servers. It shows itself and its site, and nothing else can be seen from here.";
    return { label: "local view", tone: "away", text };
  }
  if (data?.Leaderless) {
    const text = "This server cannot reach a leader. It shows the last state that it knew, and can change nothing.";
    return { label: "no leader", tone: "bad", text };
  }
  return outage() && { label: "out of date", tone: "away", text: `Part of this page is old. ${outage().message}` };
}

function bar(address, agent, trouble) {
  const tab = ({ label, key, pages }) => {
    const current = pages.includes(address.page) && "page";
    return h("a", { href: link(pages[0]), "aria-current": current, title: `Press g, then ${key}` }, label);
  };
  const silence = agent.error && agent.data ? ` for ${duration((Date.now() - agent.heardMs) * 1e6)}` : "";
  const state = trouble?.label ?? (agent.data ? "live" : "connecting");
  return h(
    "header.bar",
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "moorage"),
    h("nav", TABS.filter((each) => !each.onNodes || agent.data?.Node).map(tab)),
    h("span.link", { class: trouble?.tone ?? "good" }, state, silence, h("bdi.muted", agent.data?.Name)),
    h("button", { onclick: askForToken }, token.get() ? "Change token" : "Token"),
  );
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const tab = previousKey === "g" && TABS.find((each) => each.key === event.key);
  const search = event.key === "/" && root.querySelector("input[type=search]");
  previousKey = event.key;
  if (tab) location.hash = link(tab.pages[0]);
  if (search) {
    event.preventDefault();
    search.focus();
  }
}

onChange(schedule);
addEventListener("hashchange", draw);
addEventListener("optionschange", draw);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", draw);
setInterval(schedule, TICK_MS);
draw();
