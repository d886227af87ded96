// How ids, counts, durations and times are spelt. Times and durations are nanoseconds, as in the API.

export const SECOND = 1e9;

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const NUMBER = new Intl.NumberFormat("en");

export const short = (id) => id.slice(0, 8);
export const number = (count) => NUMBER.format(count);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Its two largest units. */
export function duration(ns) {
  const seconds = Math.max(0, Math.round(ns / SECOND));
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  if (index < 0) return "0s";
  const [[unit, size], smaller] = UNITS.slice(index);
  const rest = smaller ? Math.floor((seconds % size) / smaller[1]) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smaller[0]}` : ""}`;
}

export const ago = (ns, now) => (now - ns < 1.5 * SECOND ? "just now" : `${duration(now - ns)} ago`);

export function moment(ns) {
  const date = new Date(ns / 1e6);
  const today = date.toDateString() === new Date().toDateString();
  return today ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date)}`;
}

export function size(bytes) {
  const [unit, name] = [[2 ** 30, "GiB"], [2 ** 20, "MiB"]].find(([least]) => bytes >= least) ?? [2 ** 10, "KiB"];
  return `${(bytes / unit).toFixed(1)} ${name}`;
}

/** The servers write times in UTC, and every other time on a page is the reader's own. */
export function inLocalTime(text) {
  return text.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC/g, (whole, day, time) => {
    const ms = Date.parse(`${day}T${time}Z`);
    return Number.isNaN(ms) ? whole : moment(ms * 1e6);
  });
}
