// Draining nodes, giving them up, and releasing the outage brake.

import { read, url } from "../api.js";
import { h } from "../dom.js";
import { muted, notice } from "../parts.js";
import { SECOND, plural } from "../words.js";
import { button, write } from "./common.js";

const MINUTES_IN_A_YEAR = 525600;
const OUTLOOKS = {
  stranded: "has nowhere to go: no other node suits it and has room",
  moves: "moves to another node",
  finishes: "may finish first, until the deadline",
  stops: "stops, since it belongs to this node",
  standby: "is a standby, which stops",
};

/** `alone` is for a node that is cut off, and is asked at its own port. */
export function drain(node, { alone = false } = {}) {
  const send = (body) => write("PUT", url`/v1/node/${node.ID}/drain`, body);
  if (node.Drain || !node.Eligible) {
    return button(node.Drain ? "Cancel drain" : "Make eligible", {
      title: `Let ${node.Name} take work again?`,
      text: alone ? "What the drain stopped here starts again." : "What has already moved away stays where it is.",
      act: () => send({ DrainSpec: null, MarkEligible: true }),
    });
  }
  const label = "Minutes until whatever is left is stopped";
  return button("Drain", {
    title: `Drain ${node.Name}?`,
    text: alone
      ? "Its services stop at once. With no server in reach, only those with a standby start anywhere else."
      : "It takes no new work, and its allocations leave.",
    dangerous: true,
    preview: alone ? undefined : () => read(url`/v1/ui/drain?stale&id=${node.ID}`).then(outlooks),
    fields: [{ name: "minutes", label, type: "number", min: 1, max: MINUTES_IN_A_YEAR, required: true, value: 60 }],
    act: ({ minutes }) => send({ DrainSpec: { Deadline: minutes * 60 * SECOND } }),
  });
}

function outlooks({ Allocs, HidesAllocs }) {
  const stranded = Allocs.filter((alloc) => alloc.Outlook === "stranded").length;
  return h(
    "div.form",
    stranded > 0 && notice("away", `This drain would leave ${plural(stranded, "allocation")} stopped, with no replacement.`),
    h("ul.outlooks", Allocs.map((alloc) => h("li", h("b", h("bdi", alloc.Name)), ` ${OUTLOOKS[alloc.Outlook]}`))),
    HidesAllocs && muted("It also runs jobs that this token may not read."),
  );
}

export const forget = (node) =>
  button("Forget node", {
    title: `Stop waiting for ${node.Name}?`,
    text: "It no longer counts as missing. If it does return, it joins again.",
    act: () => write("PUT", url`/v1/node/${node.ID}/purge`),
  });

export const releaseBrake = ({ Nodes }) =>
  button("Release brake", {
    title: "Release the outage brake?",
    text: `The servers begin to replace the work of ${plural(Nodes, "silent node")}. If those are only cut off, it will run twice.`,
    dangerous: true,
    act: () => write("PUT", "/v1/operator/brake/release"),
  });
