// A task's log. Its text is only ever added to at either end, so a selection survives.

import { ApiError, open } from "./api.js";
import { Feed, redraw, sleep } from "./feeds.js";

const STEP_BYTES = 50000;
const KEPT_BYTES = 400000;
// How far back from the end a reader can go without downloading the log.
const FURTHEST_BYTES = 16 * 2 ** 20;
const RETRY_MS = 2000;
const TERMINAL_COLOURS = /\x1b\[[0-9;]*m/g;
// The node sends flat JSON objects with nothing between them.
const FRAME = /\{(?:"[^"\\]*(?:\\.[^"\\]*)*"|[^"}])*\}/y;

export class Log extends Feed {
  element = document.createElement("pre");
  isPaused = false;
  isLoading = false;
  // Why no earlier line can be shown, once that is known.
  limit = "";
  // What is shown, oldest first: each has its `file` number, its `start` and `end` in that, and its text `node`.
  #pieces = [];
  #keptBytes = KEPT_BYTES;
  #decoder = new TextDecoder();

  constructor(address) {
    super();
    this.address = address;
  }

  get hasEarlier() {
    return this.#pieces.length > 0 && (this.#pieces[0].file > 0 || this.#pieces[0].start > 0);
  }

  get isEmpty() {
    return this.#pieces.length === 0;
  }

  start() {
    if (!this.isPaused) super.start();
  }

  togglePause() {
    this.isPaused = !this.isPaused;
    this.stop();
    redraw();
  }

  async run(signal) {
    while (!signal.aborted) {
      try {
        const pieces = await readPieces(`${this.address}&follow=true&origin=end&offset=${STEP_BYTES}`, signal);
        this.hear(true);
        for await (const piece of pieces) this.#append(piece);
      } catch (error) {
        if (!signal.aborted) this.fail(error instanceof ApiError ? error : new ApiError(0, "The stream broke."));
      }
      await sleep(RETRY_MS);
    }
  }

  /** A node counts only from a log's ends, and the log may have grown, so this looks further back until it finds more. */
  loadEarlier() {
    return this.#whileLoading(async () => {
      this.#keptBytes = Infinity;
      const first = this.#pieces[0];
      for (let offset = this.#bytes() + STEP_BYTES; offset < FURTHEST_BYTES; offset *= 2) {
        const earlier = await piecesBefore(first, `${this.address}&origin=end&offset=${offset}`);
        if (earlier.length) return this.#prepend(earlier);
      }
      this.limit = "Earlier lines have been rotated away, or are too far back. Download has all that the node keeps.";
    });
  }

  download(name) {
    return this.#whileLoading(async () => {
      const href = URL.createObjectURL(await (await open(`${this.address}&plain=true`)).blob());
      Object.assign(document.createElement("a"), { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), RETRY_MS);
    });
  }

  async #whileLoading(work) {
    Object.assign(this, { isLoading: true, problem: "" });
    redraw();
    await work().catch((error) => (this.problem = error.message));
    this.isLoading = false;
    redraw();
  }

  #append(piece) {
    const last = this.#pieces.at(-1);
    if (last && (piece.file < last.file || (piece.file === last.file && piece.end <= last.end))) return;
    const overlap = last?.file === piece.file ? last.end - piece.start : -piece.start;
    // After a long pause or a broken stream there is a gap. What came before it counts as earlier lines.
    if (last && (overlap < 0 || piece.file > last.file + 1)) this.#pieces.splice(0).forEach((each) => each.node.remove());
    const skipped = Math.max(overlap, 0);
    const node = textOf(piece.bytes.subarray(skipped), this.#decoder);
    this.#pieces.push({ file: piece.file, start: piece.start + skipped, end: piece.end, node });
    this.element.append(node);
    this.#trim();
    redraw();
  }

  #prepend(earlier) {
    const decoder = new TextDecoder();
    const pieces = earlier.map(({ bytes, ...place }) => ({ ...place, node: textOf(bytes, decoder) }));
    this.element.prepend(...pieces.map((piece) => piece.node));
    this.#pieces.unshift(...pieces);
  }

  /** Not from under a reader who has selected something or scrolled back. If those fill the page, it pauses. */
  #trim() {
    let bytes = this.#bytes();
    if (bytes > FURTHEST_BYTES) this.togglePause();
    if (bytes <= this.#keptBytes || this.#isBeingRead()) return;
    // Well below the limit, since asking where the reader is makes the browser lay the log out.
    while (bytes > this.#keptBytes - STEP_BYTES) {
      const { start, end, node } = this.#pieces.shift();
      node.remove();
      bytes -= end - start;
    }
  }

  #isBeingRead() {
    const selection = getSelection();
    return (!selection.isCollapsed && selection.containsNode(this.element, true)) || this.element.parentElement?.scrollTop < 0;
  }

  #bytes() {
    return this.#pieces.reduce((sum, { start, end }) => sum + end - start, 0);
  }
}

function textOf(bytes, decoder) {
  return new Text(decoder.decode(bytes, { stream: true }).replace(TERMINAL_COLOURS, ""));
}

async function piecesBefore(first, path) {
  const earlier = [];
  for await (const piece of await readPieces(path)) {
    const end = piece.file === first.file ? Math.min(piece.end, first.start) : piece.end;
    if (piece.file > first.file || end <= piece.start) break;
    earlier.push({ ...piece, end, bytes: piece.bytes.subarray(0, end - piece.start) });
  }
  return earlier;
}

async function readPieces(path, signal) {
  const reader = (await open(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  return (async function* () {
    try {
      for (let text = "", part; !(part = await reader.read()).done; ) {
        text += part.value;
        for (let frame; (FRAME.lastIndex = 0), (frame = FRAME.exec(text)); text = text.slice(frame[0].length)) {
          const { Data, File, Offset } = JSON.parse(frame[0]);
          if (!Data) continue;
          const bytes = Uint8Array.from(atob(Data), (character) => character.charCodeAt(0));
          yield { file: Number(File.split(".").at(-1)), start: Offset - bytes.length, end: Offset, bytes };
        }
      }
    } finally {
      reader.cancel().catch(() => {});
    }
  })();
}
