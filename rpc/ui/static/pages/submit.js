// Submitting or editing a job. What runs is exactly what the plan was made from.

import { write } from "../actions/common.js";
import { sourceOf } from "../actions/jobs.js";
import { here, link } from "../address.js";
import { jobPath, keyFor, partsOf, read, request, url } from "../api.js";
import { report } from "../dialogs.js";
import { h } from "../dom.js";
import { Feed, follow, redraw } from "../feeds.js";
import { absent, card, heading, jobName, muted, notice, prose, table } from "../parts.js";
import { duration, number } from "../words.js";

const PLAN_WAIT_MS = 20000;
const SIGNS = { Added: ["+", "good"], Deleted: ["−", "bad"], Edited: ["~", "away"] };

class Draft extends Feed {
  // A change of token keeps it.
  isDraft = true;
  source = "";
  variables = "";

  constructor(key) {
    super();
    this.key = key;
  }

  async run() {
    if (this.data) return;
    try {
      if (this.key) Object.assign(this, await textOf(this.key));
      this.hear(true);
    } catch (error) {
      this.fail(error);
    }
  }

  edit(name, text) {
    Object.assign(this, { [name]: text, plan: null, problem: "" });
    redraw();
  }

  async attempt(work) {
    Object.assign(this, { isBusy: true, problem: "" });
    redraw();
    await work(this).catch((error) => (this.problem = error.message));
    this.isBusy = false;
    redraw();
  }
}

export function submit({ id }) {
  const draft = follow(`draft ${id}`, () => new Draft(id));
  if (!draft.data) return absent(draft);
  const editor = (name, label, rows, placeholder) => {
    const oninput = (event) => draft.edit(name, event.target.value);
    return h("label", label, h("textarea", { rows, placeholder, spellcheck: "false", readonly: draft.isBusy, value: draft[name], oninput }));
  };
  const cannotPlan = draft.isBusy || !draft.source.trim();
  return [
    heading(id && "Edit", id ? jobName(id) : "Run a job"),
    h(
      "section.card.body.form",
      editor("source", "Job file, in HCL or JSON", draft.plan ? 8 : 22, 'job "web" {\n  …\n}'),
      editor("variables", "Values of its variables", 2, 'release = "2"'),
      draft.problem && h("p.notice.bad", { role: "alert" }, draft.problem),
      h("div.actions", h("button.primary", { disabled: cannotPlan, onclick: () => draft.attempt(makePlan) }, "Plan"), muted("Planning changes nothing.")),
    ),
    draft.plan && planCard(draft),
  ];
}

async function textOf(key) {
  const job = await read(jobPath(key));
  const kept = await sourceOf(key, job.Version);
  if (!kept?.Source) return { source: JSON.stringify({ ...job, Stop: false }, null, 2) };
  // A flag gives a list or a map as an expression, and anything else as plain text.
  const quoted = (text) => (/^[[{]/.test(text) ? text : JSON.stringify(text).replace(/([$%])\{/g, "$1$1{"));
  const flags = Object.entries(kept.VariableFlags ?? {}).map(([name, value]) => `${name} = ${quoted(value)}`);
  return { source: kept.Source, variables: [kept.Variables, ...flags].filter(Boolean).join("\n") };
}

async function makePlan(draft) {
  const put = async (path, body) => (await request(path, { method: "PUT", body, waitMs: PLAN_WAIT_MS })).data;
  const { source, variables } = draft;
  const parsed = await put("/v1/jobs/parse", { JobHCL: source, Variables: variables });
  // A file that names no namespace may have been submitted to any.
  const namespace = parsed.Namespace || partsOf(draft.key).namespace;
  const key = keyFor(namespace, parsed.ID ?? parsed.Name ?? "");
  const Submission = { Source: source, Variables: variables, Format: source.trimStart().startsWith("{") ? "json" : "hcl2" };
  draft.plan = { ...(await put(jobPath(key, "/plan"), { Job: parsed, Diff: true })), key, Job: parsed, Submission };
}

async function runPlan(draft) {
  const { key, Job, Submission, JobModifyIndex } = draft.plan;
  const title = `Run ${partsOf(key).name}:`;
  const body = { Job, Submission, JobModifyIndex, EnforceIndex: true };
  try {
    const warnings = await write("PUT", url`/v1/jobs?namespace=${partsOf(key).namespace}`, body);
    if (warnings || here().page !== "submit") report(title, { warnings });
    if (here().page === "submit") location.hash = link("job", key);
  } catch (error) {
    draft.plan = null;
    const problem = error.message.startsWith("Enforcing") ? "The job has changed since this plan was made. Plan again." : error.message;
    if (here().page !== "submit") report(title, { problem });
    throw new Error(problem);
  }
}

function planCard(draft) {
  const { Diff, FailedTGAllocs, Warnings, Waves, key } = draft.plan;
  const waves = {
    Wave: (wave) => h("bdi", wave.Name),
    Sites: (wave) => `${number(wave.Sites.length)}${wave.DarkSites.length ? `, of which ${number(wave.DarkSites.length)} dark` : ""}`,
    Bake: (wave) => (wave.Bake ? duration(wave.Bake) : muted("none")),
    Promotion: (wave) => (wave.Promote === "manual" ? "by a person" : "automatic"),
  };
  const effects = (Diff.TaskGroups ?? []).map(({ Name, Updates }) => {
    const words = Object.entries(Updates ?? {}).map(([change, count]) => `${number(count)} ${change}`);
    return h("p", "Group ", h("b", h("bdi", Name)), `: ${words.join(", ") || "no allocation changes"}`);
  });
  return card(
    "Plan",
    h("button.primary", { disabled: draft.isBusy, onclick: () => draft.attempt(runPlan) }, "Run"),
    h(
      "div.body.form",
      draft.key && key !== draft.key && notice("away", "This is another job than the one that you opened, which stays as it is."),
      Object.entries(FailedTGAllocs ?? {}).map(([group, metrics]) => notice("bad", noRoom(group, metrics))),
      Warnings && notice("away", prose(Warnings)),
      h("div", Diff.Type === "None" && h("p", "The job does not change."), effects),
    ),
    Waves && table(waves, Waves),
    Diff.Type === "Edited" && h("div.diff", diffLines({ ...Diff, Name: `job ${Diff.ID}` }, "")),
  );
}

function noRoom(group, { CoalescedFailures, ConstraintFiltered, DimensionExhausted }) {
  const reasons = [
    ...Object.entries(ConstraintFiltered ?? {}).map(([why, count]) => `${count} ruled out by ${why}`),
    ...Object.entries(DimensionExhausted ?? {}).map(([what, count]) => `${count} out of ${what}`),
  ];
  return `No node can take ${number(CoalescedFailures + 1)} of group ${group}: ${reasons.join(", ") || "none is ready and eligible"}.`;
}

function diffLines(part, indent) {
  if (part.Type === "None") return [];
  const [sign, tone] = SIGNS[part.Type];
  const effect = part.Annotations?.length ? ` (${part.Annotations.join(", ")})` : "";
  if ("Old" in part) {
    const values = [part.Type !== "Added" && JSON.stringify(part.Old), part.Type !== "Deleted" && JSON.stringify(part.New)];
    return h("div", { class: tone }, `${indent}${sign} ${part.Name}: ${values.filter(Boolean).join(" → ")}${effect}`);
  }
  const named = (kind, parts) => (parts ?? []).map((each) => ({ ...each, Name: `${kind} ${each.Name}` }));
  const inner = [...(part.Fields ?? []), ...(part.Objects ?? []), ...named("group", part.TaskGroups), ...named("task", part.Tasks)];
  return [h("div", `${indent}${sign} ${part.Name}${effect}`), inner.map((each) => diffLines(each, `${indent}  `))];
}
