// Live data. A page names the routes that it needs as it is drawn, and they are followed until it stops.

import { ApiError, open, request } from "./api.js";

const EVERY_MS = 1000;
const LONGEST_PAUSE_MS = 10000;
// A route that is slow, for its size or for the link, is asked less often.
const PAUSE_PER_BUSY = 4;
const BLOCK_MS = 10000;
const LOG_TAIL_BYTES = 50000;
const LOG_KEPT_CHARACTERS = 200000;

const feeds = new Map();
let named = new Set();
let changed = () => {};

class Feed {
  data = null;
  error = null;
  // By `Date.now`, which unlike `performance.now` counts a laptop's sleep.
  heardMs = 0;
  #run;
  #running = null;

  constructor(run) {
    this.#run = run;
  }

  /** The time on the agent, whose clock may differ from the browser's. */
  now(data = this.data) {
    return data.Now + (Date.now() - this.heardMs) * 1e6;
  }

  start() {
    if (!this.#running) this.#run(this, (this.#running = new AbortController()).signal);
  }

  stop() {
    this.#running?.abort();
    this.#running = null;
  }

  hear(data) {
    Object.assign(this, { data, error: null, heardMs: Date.now() });
    changed();
  }

  fail(error) {
    this.error = error;
    // Through an outage the last answer is still worth showing. After a refusal it is not.
    if (error.status === 403 || (error.status === 404 && !this.keepsData)) this.data = null;
    changed();
  }
}

/**
 * `name` lets a feed keep its data while its path changes. `blocking` is for routes that take an index.
 * `pauseMs` fixes the pause, for a route that is slow only when it waits for something that is cut off.
 */
export function poll(path, { name = path, pauseMs, blocking = false } = {}) {
  const feed = follow(name, (self, signal) => keepAsking(self, signal, pauseMs, blocking));
  if (feed.path && feed.path !== path) feed.stop();
  feed.path = path;
  return feed;
}

/** The end of a task's log, as text that grows. */
export function tail(path) {
  const feed = follow(path, (self, signal) => keepReading(self, signal, path));
  feed.keepsData = true;
  return feed;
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
  if (forget) feeds.clear();
  changed();
}

function follow(name, run) {
  named.add(name);
  if (!feeds.has(name)) feeds.set(name, new Feed(run));
  return feeds.get(name);
}

async function keepAsking(feed, signal, pauseMs, blocking) {
  let index = null;
  while (!signal.aborted) {
    const began = performance.now();
    const waitMs = blocking && index ? BLOCK_MS : 0;
    try {
      const query = waitMs ? `&index=${index}&wait=${waitMs}ms` : "";
      const reply = await request(feed.path + query, { signal, waitMs });
      index = reply.index;
      if (!signal.aborted) feed.hear(reply.data);
    } catch (error) {
      index = null;
      if (!signal.aborted) feed.fail(error);
    }
    const busyMs = waitMs || feed.error ? 0 : performance.now() - began;
    await sleep(pauseMs ?? Math.min(LONGEST_PAUSE_MS, Math.max(EVERY_MS, PAUSE_PER_BUSY * busyMs)));
  }
}

async function keepReading(feed, signal, path) {
  while (!signal.aborted) {
    try {
      const query = `&plain=true&follow=true&origin=end&offset=${LOG_TAIL_BYTES}`;
      const response = await open(path + query, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      feed.hear("");
      for (let part; !(part = await reader.read()).done; ) {
        feed.hear((feed.data + part.value).slice(-LOG_KEPT_CHARACTERS));
      }
      return;
    } catch (error) {
      if (!signal.aborted) feed.fail(error instanceof ApiError ? error : new ApiError(0, "The stream broke."));
    }
    await sleep(2 * EVERY_MS);
  }
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
