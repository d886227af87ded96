// Questions that must be answered before anything is done.

import { h, render } from "./dom.js";

/**
 * `act` gets the field's value. It may throw, or return words that the user must read before going on.
 * `field` has a label and the input's attributes.
 */
export function ask({ title, text, verb, dangerous, field, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const close = () => dialog.close();
  const draw = (state) => render(dialog, [form(state)]);

  async function onsubmit(event) {
    event.preventDefault();
    const value = dialog.querySelector("input")?.value;
    draw({ busy: true });
    try {
      const warnings = await act(value);
      if (!warnings) return close();
      draw({ warnings });
    } catch (error) {
      draw({ problem: error.message });
    }
    dialog.querySelector("button").focus();
  }

  function form({ busy, problem, warnings }) {
    const { label, ...input } = field ?? {};
    return h(
      "form",
      { onsubmit },
      h("h2", { id: "question" }, title),
      h("p", warnings ? "Done, but take note:" : text),
      field && !warnings && h("label", label, h("input", input)),
      (problem || warnings) && h("p.notice", { class: problem ? "bad" : "away", role: "alert" }, problem || warnings),
      h(
        "div.actions",
        h("button", { type: "button", onclick: close }, warnings ? "Close" : "Cancel"),
        !warnings && h("button.primary", { class: dangerous && "danger", disabled: busy }, verb),
      ),
    );
  }

  dialog.setAttribute("aria-labelledby", "question");
  dialog.onclose = () => dialog.remove();
  draw({});
  dialog.showModal();
}
