// Live data. A page names the routes that it needs as it is drawn, and they are followed until it stops.

import { request } from "./api.js";

const EVERY_MS = 1000;
const LONGEST_PAUSE_MS = 10000;
// A route that is slow, for its size or for the link, is asked less often.
const PAUSE_PER_BUSY = 4;
// While a search is being typed.
const TYPING_MS = 150;

const feeds = new Map();
let named = new Set();
let changed = () => {};

export class Feed {
  data = null;
  error = null;
  // By `Date.now`, which unlike `performance.now` counts a laptop's sleep.
  heardMs = 0;
  #running = null;

  /** The time on the agent, whose clock may differ from the browser's. */
  now(data = this.data) {
    return data.Now + (Date.now() - this.heardMs) * 1e6;
  }

  start() {
    if (!this.#running) this.run((this.#running = new AbortController()).signal);
  }

  stop() {
    this.#running?.abort();
    this.#running = null;
  }

  hear(data, next) {
    Object.assign(this, { data, next, error: null, heardMs: Date.now() });
    changed();
  }

  fail(error) {
    this.error = error;
    // Through an outage the last answer is still worth showing. After a refusal it is not.
    if (error.status === 403 || error.status === 404) this.data = null;
    changed();
  }
}

class Poll extends Feed {
  async run(signal) {
    if (this.isRetyped) await sleep(TYPING_MS);
    this.isRetyped = false;
    while (!signal.aborted) {
      const began = performance.now();
      try {
        const reply = await request(this.path, { signal });
        if (!signal.aborted) this.hear(reply.data, reply.next);
      } catch (error) {
        if (!signal.aborted) this.fail(error);
      }
      const busyMs = this.error ? 0 : performance.now() - began;
      await sleep(this.pauseMs ?? Math.min(LONGEST_PAUSE_MS, Math.max(EVERY_MS, PAUSE_PER_BUSY * busyMs)));
    }
  }
}

/**
 * `name` lets a feed keep its data while its path changes.
 * `pauseMs` fixes the pause, for a route that is slow only when it waits for something that is cut off.
 */
export function poll(path, { name = path, pauseMs } = {}) {
  const feed = follow(name, () => new Poll());
  if (feed.path && feed.path !== path) {
    feed.stop();
    feed.isRetyped = true;
  }
  return Object.assign(feed, { path, pauseMs });
}

/** Follow what `draw` names, and nothing else. A hidden tab follows nothing. */
export function following(draw) {
  named = new Set();
  draw();
  for (const [name, feed] of feeds) {
    if (named.has(name) && !document.hidden) feed.start();
    else feed.stop();
    if (!named.has(name)) feeds.delete(name);
  }
}

/** Why something that has been named in this drawing is out of date, if it is. */
export function outage() {
  return [...named].map((name) => feeds.get(name)).find((feed) => feed.path && feed.data && feed.error)?.error;
}

export function onChange(listener) {
  changed = listener;
}

/** Ask again at once. `forget` is for a change of token. */
export function refresh({ forget = false } = {}) {
  feeds.forEach((feed) => feed.stop());
  if (forget) feeds.forEach((feed, name) => feed.isDraft || feeds.delete(name));
  changed();
}

/** The feed of that name, which `make` makes if the last drawing did not name it. */
export function follow(name, make) {
  named.add(name);
  if (!feeds.has(name)) feeds.set(name, make());
  return feeds.get(name);
}

export const redraw = () => changed();
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
