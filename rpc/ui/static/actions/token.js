// Giving the page an ACL token.

import { request, token } from "../api.js";
import { ask } from "../dialogs.js";
import { refresh } from "../feeds.js";

export function askForToken() {
  ask({
    title: "Use a token",
    text: "It stays in this tab until you close it. Leave the field empty to forget the present one.",
    verb: "Use token",
    // A header cannot hold other characters.
    fields: [{ name: "secret", label: "Secret ID", type: "password", autocomplete: "off", pattern: "\\s*[!-~]*\\s*" }],
    act: ({ secret }) => use(secret.trim()),
  });
}

async function use(secret) {
  try {
    if (secret) await request("/v1/ui/agent", { secret });
  } catch (error) {
    throw new Error(`${error.message.replace(/\.?$/, ".")}${token.get() ? " The token that you had is still in use." : ""}`);
  }
  token.set(secret);
  refresh({ forget: true });
}
