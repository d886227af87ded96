// Variables. Their values are asked for only on a variable's own page, and stay hidden until they are wanted.

import { button, write } from "../actions/common.js";
import { link, withOptions } from "../address.js";
import { query, url } from "../api.js";
import { h } from "../dom.js";
import { Feed, follow, poll, redraw } from "../feeds.js";
import { absent, card, chooser, empty, facts, heading, muted, named, searchBox, table } from "../parts.js";
import { moment } from "../words.js";

const PAGE_ROWS = 50;
const CONFLICT = 409;
const PATH = { name: "path", label: "Path", required: true, pattern: "[a-zA-Z0-9_~\\/\\-]{1,128}", title: "Letters, digits and - _ ~ /" };

const pathOf = (path, namespace) => `/v1/var/${path.split("/").map(encodeURIComponent).join("/")}` + url`?namespace=${namespace}`;
const itemFields = (key = "", value = "") => [
  { name: "key", label: "Key", required: true, value: key, readonly: Boolean(key) },
  { name: "value", label: "Value", rows: 3, value, spellcheck: "false" },
];

export function variables({ options: { search = "", namespace, page } }) {
  const asked = query({ prefix: search.trim(), namespace: namespace ?? "*", next_token: page, per_page: PAGE_ROWS });
  const feed = poll(`/v1/vars?stale&${asked}`, { name: "variables" });
  const scopes = (poll("/v1/namespaces?stale", { pauseMs: 10000 }).data ?? []).map(({ Name }) => [Name, Name]);
  const columns = {
    Path: (each) => named(link("variable", each.Path, { namespace: each.Namespace }), each.Path),
    Namespace: (each) => each.Namespace,
    Changed: (each) => moment(each.ModifyTime),
  };
  const none = empty("There is none that this token may list. With ACLs on, that takes ", h("code", "list"), " in a ", h("code", "variables"), " rule.");
  const step = (to, label) => h("a.button", { href: withOptions({ page: to }) }, label);
  return [
    heading(null, "Variables", null, [
      scopes.length > 1 && chooser("namespace", "Namespace", [["", "All namespaces"], ...scopes]),
      searchBox("Start of a path"),
      create(search.trim(), namespace ?? "default"),
    ]),
    h(
      "section.card",
      !feed.data ? absent(feed) : feed.data.length ? table(columns, feed.data) : none,
      (page || feed.next) && h("footer", page && step("", "First"), feed.next && step(feed.next, "Next")),
    ),
  ];
}

export function variable({ id, options: { namespace = "default" } }) {
  const feed = poll(`${pathOf(id, namespace)}&stale`);
  if (!feed.data) return absent(feed);
  const shown = feed.data;
  // It is forgotten with the page.
  const view = follow("revealed", () => Object.assign(new Feed(), { run() {} }));
  const toggle = () => {
    view.isRevealed = !view.isRevealed;
    redraw();
  };
  const columns = {
    Key: ({ Name }) => h("bdi", Name),
    Value: ({ Value }) => (view.isRevealed ? h("pre.value", Value) : muted("hidden")),
    Action: ({ Name, Value }) => h("div.actions", setItem(shown, "Edit", Name, Value), Object.keys(shown.Items).length > 1 && removeItem(shown, Name)),
  };
  return [
    heading("Variable", id, null, [setItem(shown, "Add item"), remove(shown)]),
    facts([["Namespace", namespace], ["Changed", moment(shown.ModifyTime)]]),
    card(
      "Items",
      h("button", { onclick: toggle }, view.isRevealed ? "Hide values" : "Show values"),
      table(columns, Object.entries(shown.Items).map(([Name, Value]) => ({ Name, Value }))),
    ),
  ];
}

/** Only if the variable is still as the user saw it. */
async function change(method, { Path, Namespace, ModifyIndex }, Items) {
  try {
    await write(method, `${pathOf(Path, Namespace)}&cas=${ModifyIndex}`, Items && { Items });
  } catch (error) {
    if (error.status !== CONFLICT) throw error;
    throw new Error(ModifyIndex ? "Someone has changed this variable meanwhile, so nothing was saved." : "That variable exists already.");
  }
}

const create = (path, namespace) =>
  button("New variable", {
    title: "Make a variable",
    text: "You can add more items on its page.",
    verb: "Save",
    fields: [{ ...PATH, value: path }, { name: "namespace", label: "Namespace", required: true, value: namespace }, ...itemFields()],
    act: (given) => change("PUT", { Path: given.path, Namespace: given.namespace, ModifyIndex: 0 }, { [given.key]: given.value }),
  });

const setItem = (shown, label, name, before) =>
  button(label, {
    title: name ? `Change ${name}?` : `Add an item to ${shown.Path}?`,
    text: "Templates that read this variable are rendered again, which may restart their tasks.",
    verb: "Save",
    fields: itemFields(name, before),
    act: ({ key, value }) => {
      if (!name && Object.hasOwn(shown.Items, key)) throw new Error("It has an item with that key already.");
      return change("PUT", shown, { ...shown.Items, [key]: value });
    },
  });

const removeItem = (shown, name) =>
  button("Remove", {
    title: `Remove ${name} from ${shown.Path}?`,
    text: "Its value cannot be brought back.",
    dangerous: true,
    act: () => change("PUT", shown, Object.fromEntries(Object.entries(shown.Items).filter(([key]) => key !== name))),
  });

const remove = (shown) =>
  button("Delete", {
    title: `Delete ${shown.Path}?`,
    text: "Its items cannot be brought back.",
    dangerous: true,
    act: () => change("DELETE", shown),
  });
