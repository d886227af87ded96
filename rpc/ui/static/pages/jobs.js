// The list of jobs, and one job.

import { dispatch, launch, scale, startJob, stopJob } from "../actions/jobs.js";
import { link } from "../address.js";
import { jobPath, partsOf, query } from "../api.js";
import { h } from "../dom.js";
import { explanation } from "../explanation.js";
import { poll } from "../feeds.js";
import {
  absent, asLabels, badge, card, chooser, copies, facts, heading, jobLink, jobName, muted, named, notice, pagedTable,
  prose, searchBox, stateSwitcher, table,
} from "../parts.js";
import { rangeSwitcher, timeline } from "../timeline.js";
import { duration, moment, number } from "../words.js";
import { deploymentCard, isActive, rolloutLink } from "./rollout.js";

const STATES = asLabels(
  ["failed", "degraded", "unknown", "deploying", "starting", "healthy", "scheduled", "idle", "complete", "stopped"],
);

export const JOB_COLUMNS = {
  Job: (each) => jobLink(each.ID),
  Health: (each) => badge(each.Health.Status),
  Type: (each) => each.Type,
  Copies: ({ Health }) => copies(Health) || muted(prose(Health.Notes.join(" "))),
  Runs: versions,
  Rollout: (each) => each.Deployment && (isActive(each.Deployment) || each.Deployment.Status === "failed") && rolloutLink(each),
};

export function jobs({ options: { search, state, namespace, page } }) {
  const feed = poll(`/v1/ui/jobs?stale&${query({ search, state, page, in: namespace })}`, { name: "jobs" });
  if (!feed.data) return absent(feed);
  const { Namespaces, States } = feed.data;
  const scopes = [["", "All namespaces"], ...Namespaces.map((name) => [name, name])];
  return [
    heading(null, "Jobs", null, [
      stateSwitcher(States, STATES),
      (namespace || Namespaces.some((name) => name !== "default")) && chooser("namespace", "Namespace", scopes),
      searchBox("Search jobs"),
      h("a.button", { href: link("submit") }, "Run a job"),
    ]),
    h("section.card", pagedTable(JOB_COLUMNS, feed.data, search || state || namespace ? "No job matches." : "No job yet.")),
  ];
}

export function job({ id, options: { search, page } }) {
  const feed = poll(`/v1/ui/job?stale&${query({ id, search, page })}`, { name: `job ${id}` });
  if (!feed.data) return absent(feed);
  const [shown, now] = [feed.data, feed.now()];
  const { Health, Deployment, Launches, ParentID, PerNode } = shown;
  const stopped = Health.Status === "stopped";
  const groups = {
    Group: (group) => h("bdi", group.Name),
    Count: (group) => (PerNode ? "One on each node" : `${number(group.Count)}${group.PerSite ? " in each site" : ""}`),
    "When its node is cut off": (group) => policy(group, PerNode),
    Action: (group) => !stopped && !PerNode && !ParentID && scale(shown, group),
  };
  return [
    heading(`${shown.Type} job`, jobName(id), [badge(Health.Status), copies(Health)], [
      !stopped && Launches && (Launches.Dispatch ? dispatch(shown, Launches.Dispatch) : launch(shown)),
      !ParentID && h("a.button", { href: link("submit", id) }, "Edit"),
      stopped ? !ParentID && startJob(shown) : stopJob(shown),
    ]),
    notes(Health),
    facts([
      Health.Versions.length > 0 && ["Runs", versions(shown)],
      ["Latest version", [`v${shown.Version}`, muted(`, from ${moment(shown.SubmitTime)}`)]],
      ParentID && ["Launched by", jobLink(ParentID)],
      [
        "More",
        h(
          "span.runs",
          named(link("rollout", id), "Rollout and versions"),
          shown.PerSite && named(link("sites", "", { job: id }), "Sites"),
          named(link("history", "", { job: partsOf(id).name, namespace: partsOf(id).namespace }), "History"),
        ),
      ],
    ]),
    Deployment && !stopped && Deployment.JobVersion === shown.Version && Deployment.Status !== "successful" && deploymentCard(shown, now),
    Launches && launches(Launches, now),
    (!Launches || shown.SlotCount > 0 || search) &&
      card("Timeline", h("div.actions", searchBox("Slot, site or node"), rangeSwitcher()), timeline(shown, now)),
    card("Groups", null, table(groups, shown.Groups)),
    !Launches && explanation(jobPath(id, "/explain"), now, shown.SlotCount),
  ];
}

function notes({ Status, Notes }) {
  return Notes.length > 0 && notice(Status === "failed" ? "bad" : "away", prose(Notes.join(" ")));
}

/** The versions that its copies have, which need not include the latest. */
function versions({ Health: { Versions }, Version: latest }) {
  const one = ({ Version, Copies }) =>
    h("span.version", { class: Version !== latest && "away" }, `v${Version}`, Versions.length > 1 && ` × ${number(Copies)}`);
  return Versions.length > 0 && h("span.badges", Versions.map(one));
}

function launches(list, now) {
  const { Job, Health, Copies } = JOB_COLUMNS;
  const columns = { Job, Launched: (each) => moment(each.SubmitTime), Health, Copies };
  return card("Launched jobs", list.Next && muted(`Next in ${duration(list.Next - now)}`), pagedTable(columns, list, "None yet."));
}

function policy({ LostAfter, StopAfter, Replace, Reconcile, FailsOver, PerSite }, everywhere) {
  if (FailsOver) return `Runs on; a standby takes over if its machine dies${StopAfter ? ", and it never runs twice" : ""}`;
  if (StopAfter) return `Stopped there after ${duration(StopAfter)}, and never runs twice`;
  if (everywhere) return `Runs on, and ${LostAfter ? `is waited for ${duration(LostAfter)}` : "is not replaced"}`;
  if (!Replace) return `Runs on, and is ${LostAfter ? `replaced only after ${duration(LostAfter)}` : "never replaced"}`;
  if (PerSite) return "Runs on, and is replaced on a sibling unless the whole site is dark";
  if (!LostAfter) return "Runs on until a replacement is healthy, and stays if it returns before that";
  return [`Runs on beside a replacement; on a return within ${duration(LostAfter)}, `, h("code", Reconcile)];
}
