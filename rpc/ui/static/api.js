// Requests to the agent that served this page.

const TOKEN_KEY = "moorage-token";
const TIMEOUT_MS = 8000;

/** The status is 0 where the agent did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY) ?? "",
  set: (secret) => (secret ? sessionStorage.setItem(TOKEN_KEY, secret) : sessionStorage.removeItem(TOKEN_KEY)),
};

/** A template tag that escapes each value: url`/v1/job/${id}`. */
export const url = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** A query string of the options that are set. */
export const query = (options) => new URLSearchParams(Object.entries(options).filter(([, value]) => value));

/** A job goes by its key: its name, after its namespace and a space unless that is the default. */
export function partsOf(key) {
  const space = key.indexOf(" ");
  return { namespace: space < 0 ? "default" : key.slice(0, space), name: key.slice(space + 1) };
}

export const keyFor = (namespace, name) => (namespace === "default" && !name.includes(" ") ? name : `${namespace} ${name}`);

export function jobPath(key, tail = "") {
  const { namespace, name } = partsOf(key);
  return url`/v1/job/${name}` + tail + url`?namespace=${namespace}`;
}

export async function open(path, { method = "GET", body, signal, secret = token.get() } = {}) {
  const headers = secret ? { "X-Nomad-Token": secret } : {};
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}

export async function request(path, { signal, waitMs = 0, ...options } = {}) {
  const signals = [signal, AbortSignal.timeout(TIMEOUT_MS + waitMs)].filter(Boolean);
  try {
    const response = await open(path, { ...options, signal: AbortSignal.any(signals) });
    const data = response.status === 204 ? {} : await response.json();
    return { data, next: response.headers.get("X-Nomad-NextToken") };
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0, "The agent does not answer.");
  }
}

export const read = async (path) => (await request(path)).data;
