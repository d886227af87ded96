// The list of jobs, and one job.

import { failDeployment, promote, scale, stopJob } from "../actions.js";
import { link } from "../address.js";
import { url } from "../api.js";
import { h } from "../dom.js";
import { explanation } from "../explanation.js";
import { poll } from "../feeds.js";
import {
  absent, badge, card, empty, heading, matchesSearch, muted, named, pagedTable, searchBox, table, tally,
} from "../parts.js";
import { rangeSwitcher, timeline } from "../timeline.js";
import { duration, number } from "../words.js";

const PRESENT = ["running", "unknown", "pending", "queued"];
const PAST = ["complete", "failed", "lost"];

const active = (deployment) => ["running", "paused"].includes(deployment?.Status);
const awaitsPromotion = (deployment) =>
  active(deployment) && Object.values(deployment.TaskGroups).some((group) => group.DesiredCanaries && !group.Promoted);

export const JOB_COLUMNS = {
  Job: (each) => named(link("job", each.ID), each.ID),
  State: (each) => badge(each.Status),
  Type: (each) => each.Type,
  Allocations: allocations,
  Deployment: ({ Deployment }) => (Deployment ? deploymentBadge(Deployment) : muted("none")),
};

export function byTrouble(a, b) {
  const rank = ({ Counts, Deployment, Status }) =>
    [Counts.unknown, Status === "pending", Counts.queued, active(Deployment), Status === "running", true].findIndex(Boolean);
  return rank(a) - rank(b);
}

export function jobs() {
  const feed = poll("/v1/ui/fleet?stale");
  if (!feed.data) return absent(feed);
  if (!feed.data.Jobs) return empty("Seeing jobs takes a token that may list them.");
  const rows = feed.data.Jobs.filter((each) => matchesSearch(each.ID, each.Type, each.Status)).sort(byTrouble);
  return [
    heading(null, "Jobs", null, searchBox("Search jobs")),
    h("section.card", rows.length ? pagedTable(JOB_COLUMNS, rows) : empty("No job matches.")),
  ];
}

export function job({ id, options }) {
  const feed = poll(url`/v1/ui/job?stale&id=${id}&search=${options.search ?? ""}`, { name: `job ${id}` });
  if (!feed.data) return absent(feed);
  const [shown, now] = [feed.data, feed.now()];
  const [stopped, everywhere] = [shown.Status === "stopped", shown.Type.startsWith("sys")];
  const part = `${shown.Slots.length} of ${number(shown.SlotCount)} slots, those out of reach first. Search for others.`;
  const groups = {
    Group: (group) => h("bdi", group.Name),
    Count: (group) => (everywhere ? "One on each node" : number(group.Count)),
    "When its node is cut off": (group) => policy(group, everywhere),
    Action: (group) => !stopped && !everywhere && scale(shown, group),
  };
  return [
    heading(`${shown.Type} job · version ${shown.Version}`, id, [badge(shown.Status), allocations(shown)], [
      !stopped && stopJob(shown),
    ]),
    shown.Deployment && shown.Deployment.Status !== "successful" && deployment(shown.Deployment),
    shown.Launches ? launches(shown.Launches, now) : card(
      "Timeline",
      h("div.actions", searchBox("Slot or node"), rangeSwitcher()),
      timeline(shown.Slots, now),
      shown.SlotCount > shown.Slots.length && h("footer", muted(part)),
    ),
    card("Groups", null, table(groups, shown.Groups)),
    !shown.Launches && explanation(url`/v1/job/${id}`, now),
  ];
}

/** A periodic or parameterized job has no allocations of its own. */
function launches({ Next, Latest, Count }, now) {
  const { Job, State, Allocations } = JOB_COLUMNS;
  return card(
    "Launched jobs",
    Next && muted(`Next in ${duration(Next - now)}`),
    Latest.length ? table({ Job, State, Allocations }, Latest) : empty("None yet."),
    Count > Latest.length && h("footer", muted(`The latest ${Latest.length} of ${number(Count)}.`)),
  );
}

/** A service's past allocations are history, while those of batch work are its progress. */
function allocations({ Counts, Type }) {
  return tally([...PRESENT, ...(Type.endsWith("batch") ? PAST : [])].map((state) => [state, Counts[state]]));
}

function deploymentBadge(shown) {
  const state = shown.Status === "running" ? "deploying" : shown.Status;
  return badge(state, `v${shown.JobVersion} ${awaitsPromotion(shown) ? "awaits promotion" : state}`);
}

function canaries({ DesiredCanaries, PlacedCanaries, Promoted }) {
  if (!DesiredCanaries) return muted("none");
  return Promoted ? "promoted" : `${PlacedCanaries?.length ?? 0} of ${DesiredCanaries}`;
}

function deployment(shown) {
  const columns = {
    Group: (group) => h("bdi", group.Name),
    Healthy: (group) => `${group.HealthyAllocs} of ${group.DesiredTotal}`,
    Placed: (group) => group.PlacedAllocs,
    Unhealthy: (group) => group.UnhealthyAllocs,
    Canaries: canaries,
  };
  return card(
    "Deployment",
    h("div.actions", awaitsPromotion(shown) && promote(shown), active(shown) && failDeployment(shown)),
    h("p.body", deploymentBadge(shown), " ", shown.StatusDescription),
    table(columns, Object.entries(shown.TaskGroups).map(([Name, group]) => ({ Name, ...group }))),
  );
}

function policy({ LostAfter, StopAfter, Replace, Reconcile }, everywhere) {
  if (StopAfter) return `Stopped there after ${duration(StopAfter)}, and never runs twice`;
  if (everywhere) return `Runs on, and ${LostAfter ? `is waited for ${duration(LostAfter)}` : "is not replaced"}`;
  if (!Replace) return `Runs on, and is ${LostAfter ? `replaced only after ${duration(LostAfter)}` : "never replaced"}`;
  if (!LostAfter) return "Lost, and replaced at once";
  return [`Runs on beside a replacement; on a return within ${duration(LostAfter)}, `, h("code", Reconcile)];
}
