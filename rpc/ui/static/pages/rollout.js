// How far a job's rollout has come and what holds it, and which version runs where.

import { failDeployment, pause, promote, promoteWave, revert } from "../actions/jobs.js";
import { link } from "../address.js";
import { url } from "../api.js";
import { h } from "../dom.js";
import { poll } from "../feeds.js";
import {
  absent, badge, card, copies, countdown, heading, jobLink, muted, named, notice, prose, siteLink, table, tone,
} from "../parts.js";
import { moment, number, plural } from "../words.js";

const SITE_STATES = {
  healthy: "healthy",
  updating: "updating",
  unhealthy: "unhealthy",
  silent: "fell silent on this version",
  blocked: "with no room",
  "awaits-window": "outside the update window",
  "awaits-turn": "waiting for a turn",
  "awaits-wave": "waiting for the wave",
  dark: "dark",
  ineligible: "ineligible",
};

export const isActive = (deployment) => ["running", "paused"].includes(deployment?.Status);
const wavesOf = (deployment) => deployment.Moorage?.Waves ?? [];
const currentWave = (deployment) => wavesOf(deployment).find((wave) => wave.Status !== "passed");
const hasCanaries = (deployment) => Object.values(deployment.TaskGroups).some((group) => group.DesiredCanaries && !group.Promoted);

export function rollout({ id }) {
  const feed = poll(url`/v1/ui/rollout?stale&id=${id}`);
  if (!feed.data) return absent(feed);
  const shown = feed.data;
  const { Status, Notes } = shown.Health;
  return [
    heading("Rollout", jobLink(id), [badge(Status), copies(shown.Health)]),
    Notes.length > 0 && notice("away", prose(Notes.join(" "))),
    shown.Deployment && deploymentCard(shown, feed.now()),
    card("Versions", null, versions(shown)),
  ];
}

export const rolloutLink = (job) => h("a", { href: link("rollout", job.ID) }, deploymentBadge(job.Deployment));

function deploymentBadge(deployment) {
  const { Status, JobVersion } = deployment;
  const wave = Status === "running" && currentWave(deployment);
  if (Status === "running" && (hasCanaries(deployment) || wave?.Status === "awaits-promotion")) {
    return badge("awaits-promotion", `v${JobVersion} awaits promotion`);
  }
  if (wave?.Status === "held") return badge("held", `v${JobVersion} held`);
  return Status === "running" ? badge("deploying", `v${JobVersion} deploying`) : badge(Status, `v${JobVersion} ${Status}`);
}

export function deploymentCard(job, now) {
  const shown = job.Deployment;
  const stable = job.History.find((each) => each.Stable && !each.Stopped && !each.IsCurrent);
  const wave = currentWave(shown);
  const buttons = [
    isActive(shown) && hasCanaries(shown) && promote(shown),
    isActive(shown) && ["awaits-promotion", "held"].includes(wave?.Status) && promoteWave(shown, wave),
    isActive(shown) && pause(shown),
    isActive(shown) && failDeployment(shown),
    shown.Status !== "successful" && stable && revert(job, stable.Version, `Revert to v${stable.Version}`),
  ];
  return card(
    "Deployment",
    h("div.actions", buttons),
    h("p.body", deploymentBadge(shown), " ", prose(shown.StatusDescription)),
    wavesOf(shown).length > 0 ? h("div", wavesOf(shown).map((each) => waveRow(each, now))) : groups(shown),
  );
}

function waveRow({ Name, Status, Sites, Counts, Named, Holds, BakedAt }, now) {
  const states = Object.keys(SITE_STATES).filter((state) => Counts[state]);
  const line = (state) => {
    const more = Counts[state] - Named[state].length;
    const names = Named[state].map((name, index) => [index > 0 && ", ", siteLink(name)]);
    return h("li", badge(state, `${number(Counts[state])} ${SITE_STATES[state]}`), " ", names, more > 0 && muted(` and ${number(more)} more`));
  };
  const left = Status === "baking" && BakedAt > now && [" (", countdown(BakedAt, now), " left)"];
  return h(
    "article.wave",
    { key: Name },
    h("header", h("h3", "Wave ", h("bdi", Name)), badge(Status, Status.replace("-", " ")), muted(plural(Sites, "site"))),
    h("div.meter", { "aria-hidden": "true" }, states.map((state) => h("span", { class: tone(state), style: `flex-grow: ${Counts[state]}` }))),
    Holds && h("p", h("b", "What holds it: "), prose(Holds), left),
    h("ul", states.map(line)),
  );
}

function groups({ TaskGroups }) {
  const columns = {
    Group: (group) => h("bdi", group.Name),
    Healthy: (group) => `${group.HealthyAllocs} of ${group.DesiredTotal}`,
    Placed: (group) => [group.PlacedAllocs, group.Moorage.Downloading && muted(", downloading")],
    Unhealthy: (group) => group.UnhealthyAllocs,
    Canaries: ({ DesiredCanaries, PlacedCanaries, Promoted }) =>
      !DesiredCanaries ? muted("none") : Promoted ? "promoted" : `${PlacedCanaries?.length ?? 0} of ${DesiredCanaries}`,
  };
  return table(columns, Object.entries(TaskGroups).map(([Name, group]) => ({ Name, ...group })));
}

function versions(job) {
  const running = ({ Version, Copies }) =>
    job.PerSite && Copies ? named(link("sites", "", { job: job.ID, version: Version }), number(Copies)) : number(Copies);
  const story = ({ Stable, Stopped, RevertsTo, Outcome, Description }) => [
    h("span.badges", Stopped && badge("stopped"), Stable && badge("stable"), Outcome && Outcome !== "successful" && badge(Outcome)),
    RevertsTo !== null && ` A revert to v${RevertsTo}.`,
    Outcome === "failed" && muted(" ", prose(Description)),
  ];
  const columns = {
    Version: (each) => `v${each.Version}`,
    Submitted: (each) => moment(each.SubmitTime),
    Copies: running,
    Outcome: story,
    Action: (each) => !each.IsCurrent && !each.Stopped && revert(job, each.Version),
  };
  return table(columns, job.History);
}
