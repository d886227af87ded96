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

export async function open(path, { method = "GET", body, signal }) {
  const headers = token.get() ? { "X-Nomad-Token": token.get() } : {};
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}

export async function request(path, { signal, waitMs = 0, ...options } = {}) {
  const signals = [signal, AbortSignal.timeout(TIMEOUT_MS + waitMs)].filter(Boolean);
  try {
    const response = await open(path, { ...options, signal: AbortSignal.any(signals) });
    return { data: await response.json(), index: response.headers.get("X-Nomad-Index") };
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0, "The agent does not answer.");
  }
}
