// What every button that changes something shares. Each asks first.

import { request } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { refresh } from "../feeds.js";

const WRITE_WAIT_MS = 20000;

export const button = (verb, question) => h("button", { key: verb, onclick: () => ask({ verb, ...question }) }, verb);

/** Gives the reply's warnings. */
export async function write(method, path, body) {
  try {
    return (await request(path, { method, body, waitMs: WRITE_WAIT_MS })).data.Warnings;
  } catch (error) {
    throw error.status ? error : new Error("The agent did not answer. This may or may not have been done.");
  } finally {
    refresh();
  }
}
