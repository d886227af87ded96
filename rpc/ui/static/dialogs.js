// Questions that must be answered before anything is done, and the outcomes that outlive their page.

import { h, render } from "./dom.js";
import { redraw } from "./feeds.js";
import { notice, prose } from "./parts.js";

let outcomes = [];

/**
 * `fields` each have a name, a label and the input's attributes, and `act` gets their values by name.
 * `act` may throw, or return words that the user must read before going on.
 * `preview` gives a promise of what to show before the question can be answered.
 */
export function ask({ title, text, verb, dangerous, fields = [], preview, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const close = () => dialog.close();
  let state = {};

  function draw(changes) {
    state = { ...state, ...changes };
    render(dialog, [form(state)]);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    draw({ busy: true, problem: null });
    const outcome = await Promise.resolve(values)
      .then(act)
      .then((warnings) => ({ warnings }), (error) => ({ problem: error.message }));
    if (!dialog.open) return report(title, outcome);
    draw({ busy: false, ...outcome });
    if (outcome.warnings || outcome.problem) dialog.querySelector("button").focus();
    else close();
  }

  function form({ busy, problem, warnings, shown, loading }) {
    const field = ({ label, rows, ...input }) => h("label", label, h(rows ? "textarea" : "input", { rows, ...input }));
    return h(
      "form",
      { onsubmit },
      h("h2", { id: "question" }, title),
      h("p", warnings ? "Done, but take note:" : text),
      !warnings && h("div", { hidden: !preview }, loading ? "Looking at what this would do…" : shown),
      !warnings && h("div.form", { hidden: !fields.length }, fields.map(field)),
      busy && notice("busy", "This has been sent, so it can no longer be cancelled."),
      (problem || warnings) && h("p.notice", { class: problem ? "bad" : "away", role: "alert" }, prose(problem || warnings)),
      h(
        "div.actions",
        h("button", { type: "button", onclick: close }, warnings || busy ? "Close" : "Cancel"),
        !warnings && h("button.primary", { class: dangerous && "danger", disabled: busy || loading }, verb),
      ),
    );
  }

  dialog.setAttribute("aria-labelledby", "question");
  addEventListener("hashchange", close);
  dialog.onclose = () => {
    removeEventListener("hashchange", close);
    dialog.remove();
  };
  draw({ loading: Boolean(preview) });
  dialog.showModal();
  preview?.()
    .catch((error) => notice("away", `What this would do is not known. ${error.message}`))
    .then((shown) => draw({ shown, loading: false }));
}

/** For an action whose dialog was closed, or whose page was left, while it was under way. */
export function report(title, { problem, warnings }) {
  const words = problem ? `This failed: ${problem}` : `This was done. ${warnings ?? ""}`;
  outcomes.push({ tone: problem ? "bad" : warnings ? "away" : "good", title, words });
  redraw();
}

export function toasts() {
  const toast = (outcome) => {
    const onclick = () => {
      outcomes = outcomes.filter((each) => each !== outcome);
      redraw();
    };
    return notice(outcome.tone, h("span", h("b", outcome.title), " ", prose(outcome.words)), h("button", { onclick }, "Dismiss"));
  };
  return h("div.toasts", { role: "log", "aria-label": "Outcomes" }, outcomes.map(toast));
}
