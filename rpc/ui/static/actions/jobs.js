// Changing jobs, their deployments and their allocations.

import { jobPath, partsOf, read, url } from "../api.js";
import { short } from "../words.js";
import { button, write } from "./common.js";

const nameOf = (job) => partsOf(job.ID).name;

export const stopJob = (job) =>
  button("Stop job", {
    title: `Stop ${nameOf(job)}?`,
    text: "All its allocations stop. One on a cut-off node runs on until the node returns or its fence ends it.",
    dangerous: true,
    act: () => write("DELETE", jobPath(job.ID)),
  });

export const startJob = (job) =>
  button("Start job", {
    title: `Start ${nameOf(job)} again?`,
    text: "It starts as it was when it was stopped.",
    act: async () => {
      const stopped = await read(jobPath(job.ID));
      const request = { Job: { ...stopped, Stop: false }, Submission: await sourceOf(job.ID, stopped.Version) };
      return write("PUT", jobPath(job.ID), { ...request, EnforceIndex: true, JobModifyIndex: stopped.JobModifyIndex });
    },
  });

/** The file that a version was made from, or null if that was not kept. */
export async function sourceOf(key, version) {
  try {
    return await read(`${jobPath(key, "/submission")}&version=${version}`);
  } catch (error) {
    if (error.status !== 404) throw error;
    return null;
  }
}

export const scale = (job, group) =>
  button("Scale", {
    title: `Scale group ${group.Name} of ${nameOf(job)}?`,
    text: `Its count is ${group.Count} now${group.PerSite ? ", in each site" : ""}.`,
    fields: [{ name: "count", label: "Count", type: "number", min: 0, max: 1e9, required: true, value: group.Count }],
    act: ({ count }) => write("PUT", jobPath(job.ID, "/scale"), { Count: Number(count), Target: { Group: group.Name } }),
  });

export const revert = (job, version, verb = "Revert") =>
  button(verb, {
    title: `Revert ${nameOf(job)} to version ${version}?`,
    text: `That makes a new version with the contents of version ${version}, and ends any rollout that is under way.`,
    dangerous: true,
    act: () => write("PUT", jobPath(job.ID, "/revert"), { JobVersion: version, EnforcePriorVersion: job.Version }),
  });

export const launch = (job) =>
  button("Run now", {
    title: `Launch ${nameOf(job)} now?`,
    text: "Its schedule stays as it is.",
    act: () => write("PUT", jobPath(job.ID, "/periodic/force")),
  });

export function dispatch(job, { Payload, Required, Optional }) {
  const keys = [...Required, ...Optional];
  const meta = keys.map((key, index) => ({ name: `meta${index}`, label: key, required: Required.includes(key) }));
  const payload = { name: "payload", label: "Payload", rows: 4, required: Payload === "required" };
  return button("Dispatch", {
    title: `Dispatch ${nameOf(job)}?`,
    text: "This launches one run of it.",
    fields: Payload === "forbidden" ? meta : [...meta, payload],
    act: (values) => {
      const Meta = Object.fromEntries(keys.map((key, index) => [key, values[`meta${index}`]]).filter(([, value]) => value));
      const bytes = Array.from(new TextEncoder().encode(values.payload ?? ""), (byte) => String.fromCharCode(byte));
      return write("PUT", jobPath(job.ID, "/dispatch"), { Meta, Payload: btoa(bytes.join("")) });
    },
  });
}

export const promote = ({ ID, JobID, JobVersion }) =>
  button("Promote", {
    title: `Promote version ${JobVersion} of ${JobID}?`,
    text: "The canaries take over, and the remaining allocations are updated.",
    act: () => write("PUT", url`/v1/deployment/promote/${ID}`, { All: true }),
  });

export const promoteWave = ({ ID, JobID, JobVersion }, wave) =>
  button(wave.Status === "awaits-promotion" ? "Promote" : "Promote anyway", {
    title: `Take version ${JobVersion} of ${JobID} past wave ${wave.Name}?`,
    text: wave.Status === "awaits-promotion" ? "The next wave begins." : "This wave has not proved the version. The next begins regardless.",
    dangerous: wave.Status !== "awaits-promotion",
    act: () => write("PUT", url`/v1/deployment/promote/${ID}`, { Wave: wave.Name }),
  });

export function pause({ ID, JobID, JobVersion, Status }) {
  const [Pause, verb] = Status === "paused" ? [false, "Resume"] : [true, "Pause"];
  return button(verb, {
    title: `${verb} the rollout of version ${JobVersion} of ${JobID}?`,
    text: Pause ? "No more copies are updated until you resume it." : "It goes on from where it stands.",
    act: () => write("PUT", url`/v1/deployment/pause/${ID}`, { Pause }),
  });
}

export const failDeployment = ({ ID, JobID, JobVersion, TaskGroups }) =>
  button("Fail", {
    title: `Fail the deployment of version ${JobVersion} of ${JobID}?`,
    text: Object.values(TaskGroups).some((group) => group.AutoRevert)
      ? "The rollout ends here, and the job returns to its last stable version, if it has one."
      : "The rollout ends here. Copies that have been updated stay as they are.",
    dangerous: true,
    act: () => write("PUT", url`/v1/deployment/fail/${ID}`, {}),
  });

export const stopAlloc = (alloc, { alone = false, verb = "Stop allocation" } = {}) =>
  button(verb, {
    title: `Stop ${alloc.Name} (${short(alloc.ID)}) on ${alloc.NodeName}?`,
    text: alloc.Held
      ? "This releases the slot that replace = false holds. The copy may still run, so there may then be two."
      : alone
        ? "With no server in reach, only a standby can replace it. You can start it again here."
        : "The servers replace it, if its job still needs it.",
    dangerous: true,
    act: () => write("PUT", url`/v1/allocation/${alloc.ID}/stop`),
  });

export const startAlloc = (alloc) =>
  button("Start", {
    title: `Start ${alloc.Name} again?`,
    text: "This undoes the stop that was made on this node.",
    act: () => write("PUT", url`/v1/client/allocation/${alloc.ID}/start`, {}),
  });

export const restartAlloc = (alloc) =>
  button("Restart", {
    title: `Restart ${alloc.Name} on ${alloc.NodeName}?`,
    text: "Its running tasks stop, and start again in the same place.",
    dangerous: true,
    act: () => write("PUT", url`/v1/client/allocation/${alloc.ID}/restart`, {}),
  });

export const rollBack = (alloc) =>
  button("Roll back", {
    title: `Take ${alloc.Name} on ${alloc.NodeName} back to the last stable version?`,
    text: "Its tasks stop, and those of the version that the node has kept ready start in their place.",
    dangerous: true,
    act: () => write("PUT", url`/v1/client/allocation/${alloc.ID}/rollback`, {}),
  });
