// The admin API, and the token that it needs. The token lasts as long as the tab.

const KEY = "runbrake-token";
const PATIENCE_MS = 30_000;
let token = withStorage((storage) => storage.getItem(KEY)) ?? "";

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // where the browser forbids storage, the token lasts until a reload
  }
}

export const hasToken = () => token !== "";

export function setToken(given) {
  token = given.trim();
  withStorage((storage) => (token ? storage.setItem(KEY, token) : storage.removeItem(KEY)));
}

/** `kind` is one of: off, token, store, unreachable, missing, refused. */
export class ApiError extends Error {
  constructor(kind, message = "") {
    super(message.replace(/^\[runbrake\] \w+: (runbrake's store failed: )?/, ""));
    this.kind = kind;
  }
}

function kindOf(status, message) {
  if (status === 401) return message.includes("API is off") ? "off" : "token";
  if (message.includes("store_failed")) return "store";
  if (message.includes("not_found")) return "missing";
  return status < 500 ? "refused" : "unreachable";
}

async function send(path, options) {
  // A header takes bytes, one a character.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.replace(/[\0\r\n]/g, " ")));
  const headers = { Authorization: `Bearer ${bytes}` };
  let response;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`api/${path}`, { ...options, headers, signal, cache: "no-store" });
  } catch {
    throw new ApiError("unreachable", "the admin listener did not answer");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const message = String(body?.error ?? `the answer, with status ${response.status}, was not runbrake's`);
  throw new ApiError(kindOf(response.status, message), message);
}

export const get = (path, query = {}) => send(`${path}?${new URLSearchParams(query)}`);
export const post = (path, body = {}) => send(path, { method: "POST", body: JSON.stringify(body) });
export const ofTrajectory = (id, what) => `trajectories/${encodeURIComponent(id)}/${what}`;
