// Every button that changes something. Each asks first.

import { request, token, url } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { refresh } from "./feeds.js";
import { SECOND, short } from "./words.js";

const WRITE_WAIT_MS = 20000;

export const stopJob = (job) =>
  button("Stop job", {
    title: `Stop ${job.ID}?`,
    text: "All its allocations stop. One on a cut-off node runs on until the node returns or its fence ends it.",
    dangerous: true,
    act: () => write("DELETE", url`/v1/job/${job.ID}`),
  });

export const scale = (job, group) =>
  button("Scale", {
    title: `Scale group ${group.Name} of ${job.ID}?`,
    text: `Its count is ${group.Count} now.`,
    field: { label: "Count", type: "number", min: 0, required: true, value: group.Count },
    act: (count) => write("PUT", url`/v1/job/${job.ID}/scale`, { Count: Number(count), Target: { Group: group.Name } }),
  });

export const promote = ({ ID, JobID, JobVersion }) =>
  button("Promote", {
    title: `Promote version ${JobVersion} of ${JobID}?`,
    text: "The canaries take over, and the remaining allocations are updated.",
    act: () => write("PUT", url`/v1/deployment/promote/${ID}`, { DeploymentID: ID, All: true }),
  });

export const failDeployment = ({ ID, JobID, JobVersion }) =>
  button("Fail", {
    title: `Fail the deployment of version ${JobVersion} of ${JobID}?`,
    text: "The rollout ends here. With auto_revert, the job returns to its last stable version.",
    dangerous: true,
    act: () => write("PUT", url`/v1/deployment/fail/${ID}`, { DeploymentID: ID }),
  });

export const stopAlloc = (alloc) =>
  button("Stop allocation", {
    title: `Stop ${short(alloc.ID)} on ${alloc.NodeName}?`,
    text: alloc.Held
      ? "This releases the slot that replace = false holds. The copy may still run, so there may then be two."
      : "The servers replace it, if its job still needs it.",
    dangerous: true,
    act: () => write("PUT", url`/v1/allocation/${alloc.ID}/stop`),
  });

export function drain(node) {
  const send = (body) => write("PUT", url`/v1/node/${node.ID}/drain`, body);
  if (node.Drain || !node.Eligible) {
    return button(node.Drain ? "Cancel drain" : "Make eligible", {
      title: `Let ${node.Name} take work again?`,
      text: "What has already moved away stays where it is.",
      act: () => send({ DrainSpec: null, MarkEligible: true }),
    });
  }
  return button("Drain", {
    title: `Drain ${node.Name}?`,
    text: "It takes no new work, and its allocations leave. A cut-off node that drains itself stops services at once.",
    dangerous: true,
    field: { label: "Minutes until whatever is left is stopped", type: "number", min: 1, required: true, value: 60 },
    act: (minutes) => send({ DrainSpec: { Deadline: minutes * 60 * SECOND } }),
  });
}

export function askForToken() {
  ask({
    title: "Use a token",
    text: "It stays in this tab until you close it. Leave the field empty to forget the present one.",
    verb: "Use token",
    // A header cannot hold other characters.
    field: { label: "Secret ID", type: "password", autocomplete: "off", pattern: "\\s*[!-~]*\\s*" },
    act: (secret) => {
      token.set(secret.trim());
      refresh({ forget: true });
    },
  });
}

const button = (verb, question) => h("button", { key: verb, onclick: () => ask({ verb, ...question }) }, verb);

async function write(method, path, body) {
  try {
    return (await request(path, { method, body, waitMs: WRITE_WAIT_MS })).data.Warnings;
  } catch (error) {
    throw error.status ? error : new Error("The agent did not answer. This may or may not have been done.");
  } finally {
    refresh();
  }
}
